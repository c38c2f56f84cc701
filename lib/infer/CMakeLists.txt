weft_add_layer(infer
  beam.cpp generator.cpp moses.cpp sampler.cpp scoring.cpp sentence_text.cpp tally.cpp translator.cpp
  bleu.cpp bleu_tokenizers.cpp chrf.cpp translation_scores.cpp
  USES shard data)
