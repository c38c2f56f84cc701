weft_add_layer(infer generator.cpp sampler.cpp scoring.cpp tally.cpp USES shard data)
