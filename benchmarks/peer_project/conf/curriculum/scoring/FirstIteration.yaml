id: FirstIteration
type: FirstIteration
_target_: aucurriculum.curricula.scoring.FirstIteration
run_name: ${runs}
stop: last
subset: train
