weft_add_layer(infer
  beam.cpp bleu.cpp generator.cpp moses.cpp sampler.cpp scoring.cpp sentence_text.cpp tally.cpp translator.cpp
  USES shard data)
