weft_add_layer(optim adam.cpp loss_scale.cpp schedule.cpp USES kernels)
