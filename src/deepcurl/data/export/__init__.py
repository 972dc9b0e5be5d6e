"""Write a reviewed dataset in the format of its source. `writer.write_dataset` applies a `plan.ExportPlan`."""
