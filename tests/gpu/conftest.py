from workflow.conftest import build_shared_study, completed_study, reference_study  # noqa: F401
