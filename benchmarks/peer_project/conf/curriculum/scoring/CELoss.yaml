id: CELoss
type: CELoss
_target_: aucurriculum.curricula.scoring.CELoss
run_name: ${runs}
stop: last
subset: test
criterion: autrainer.criterions.CrossEntropyLoss
