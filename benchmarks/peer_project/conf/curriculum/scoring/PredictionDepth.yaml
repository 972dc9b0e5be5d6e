id: PredictionDepth
type: PredictionDepth
_target_: aucurriculum.curricula.scoring.PredictionDepth
run_name: ${runs}
stop: last
subset: train
probe_placements: ['layers_0_2$', 'layers_\d_relu_1$'] # the stem and each block; it adds the input and the softmax
max_embedding_size: ${embedding_size}
match_dimensions: true
