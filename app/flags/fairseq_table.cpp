#include "app/flags/fairseq_table.hpp"

#include <array>

namespace weft::fairseq {
namespace {

constexpr Group::Fate kNeedless = Group::Fate::needless;
constexpr Group::Fate kRefused = Group::Fate::refused;

// The first group that names a flag for a command decides.
constexpr auto kGroups = std::to_array<Group>({
    {kNeedless, "", "distributed-port= distributed-init-method= distributed-backend= distributed-no-spawn",
     "MPI starts and connects the ranks"},
    {kNeedless, "",
     "ddp-backend= bucket-cap-mb= find-unused-parameters gradient-as-bucket-view fast-stat-sync broadcast-buffers "
     "all-gather-list-size= fix-batches-to-gpus fp16-no-flatten-grads not-fsdp-flatten-parameters min-params-to-wrap=",
     "it tunes PyTorch's data parallelism"},
    {kNeedless, "", "zero-sharding=", "--shard-size shards the optimizer with the weights"},
    {kNeedless, "", "fp32-reduce-scatter", "gradients are summed in fp32 by default"},
    {kNeedless, "", "num-workers= data-buffer-size= use-plasma-view plasma-path=", "each rank reads ahead on a thread"},
    {kNeedless, "", "empty-cache-freq= on-cpu-convert-precision", "memory is planned before the first update"},
    {kNeedless, "", "use-old-adam", "--optimizer adam is fairseq's unfused Adam"},
    {kNeedless, "",
     "left-pad-source? left-pad-target? pad-to-fixed-length pad-to-fixed-bsz required-seq-len-multiple= "
     "num-batch-buckets=",
     "sequences are packed, with no padding"},
    {kNeedless, "prep", "dataset-impl=", "token files are always HDF5"},
    {kNeedless, "", "dataset-impl=", "a file's format is told by its content"},
    {kNeedless, "", "fixed-validation-seed= ignore-unused-valid-subsets",
     "validation draws no random numbers, and reads only --valid-subset"},
    {kNeedless, "",
     "use-sharded-state checkpoint-shard-count= load-checkpoint-on-all-dp-ranks "
     "save-async,write-checkpoints-asynchronously",
     "the ranks write and read their own slices of one checkpoint"},
    {kNeedless, "", "no-save-optimizer-state", "a checkpoint is always whole; `weft export` writes the weights alone"},
    {kNeedless, "", "softmax-batch=", "logits are always computed a few rows at a time"},
    {kNeedless, "", "reset-logging no-beamable-mm no-early-stop", "it concerns fairseq's own code"},
    {kNeedless, "", "future-target", "a language model always predicts the next token"},
    {kNeedless, "", "upsample-primary=", "there is one corpus in an epoch"},
    {kNeedless, "", "enable-reservsed-directions-shared-datasets", "a pair's files always serve both directions"},
    {kNeedless, "eval generate", "sampling-method= sampling-temperature= virtual-data-size=", "it concerns training"},
    {kNeedless, "generate", "buffer-size=", "input is read as it arrives"},
    {kNeedless, "prep eval generate",
     "log-format= log-interval= no-progress-bar tensorboard-logdir=", "only training has a periodic log"},
    {kNeedless, "prep eval generate",
     "optimizer= lr-scheduler= fp16-init-scale= fp16-scale-window= fp16-scale-tolerance= min-loss-scale= "
     "threshold-loss-scale= "
     "train-subset= valid-subset= disable-validation validate-interval= validate-interval-updates= "
     "validate-after-updates= "
     "batch-size-valid,max-sentences-valid= max-tokens-valid= cpu-offload no-reshard-after-forward",
     "it concerns only training"},
    {kNeedless, "prep eval", "seed=", "nothing is drawn at random"},
    {kNeedless, "prep", "task= criterion= cpu fp16 bf16 amp memory-efficient-fp16 memory-efficient-bf16",
     "preparing text does not depend on it"},
    {kNeedless, "eval generate", "criterion= required-batch-size-multiple=", "the result does not depend on it"},
    {kNeedless, "train plan", "tokenizer=", "training reads ids; to score BLEU on plain text, see --eval-bleu-detok"},
    {kNeedless, "eval", "quiet", "only the result is printed"},
    {kNeedless, "train plan", "gen-subset=", "training reads --train-subset and --valid-subset"},

    {kRefused, "", "user-dir=", "Weft runs no Python plug-ins."},
    {kRefused, "", "tpu", "Weft runs on CPUs and NVIDIA GPUs: see --device."},
    {kRefused, "",
     "amp-batch-retries= amp-init-scale= amp-scale-window=", "Use --fp16-init-scale and --fp16-scale-window."},
    {kRefused, "",
     "wandb-project= azureml-logging aim-repo= aim-run-hash=", "Use --tensorboard-logdir, or read the metrics file."},
    {kRefused, "", "profile", "Every run times its phases: see the end of the log, and `weft report`."},
    {kRefused, "", "suppress-crashes", "The exit code tells how a run ended."},
    {kRefused, "",
     "model-parallel-size=1 pipeline-model-parallel pipeline-balance= pipeline-devices= pipeline-chunks=0 "
     "pipeline-encoder-balance= pipeline-encoder-devices= pipeline-decoder-balance= pipeline-decoder-devices= "
     "pipeline-checkpoint=never",
     "Weft spreads a model over ranks by sharding it: see --shard-size."},
    {kRefused, "",
     "use-bmuf block-lr= block-momentum= global-sync-iter= warmup-iterations= use-nbm average-sync slowmo-momentum= "
     "slowmo-base-algorithm= slowmo-algorithm= localsgd-frequency=",
     "For replicas that merge now and then, use --local-updates."},
    {kRefused, "", "ddp-comm-hook=none", "To compress gradients, use --wire-format."},
    {kRefused, "", "offload-activations", "Use --checkpoint-activations, which keeps only each block's input."},
    {kRefused, "", "fp16-adam-stats", "To save device memory, use --state-precision bf16 or --cpu-offload."},
    {kRefused, "",
     "momentum= adafactor-eps= clip-threshold= decay-rate= beta1= scale-parameter relative-step warmup-init "
     "adamax-betas= adamax-eps= lamb-betas= lamb-eps= adadelta-rho= adadelta-eps=",
     "The optimizers are adam, cpu_adam and muon."},
    {kRefused, "", "max-lr=", "Give the peak as --lr. Under cosine, the floor is --min-lr."},
    {kRefused, "", "force-anneal,fa=", "Under --lr-scheduler fixed, --lr takes a list with a rate for each epoch."},
    {kRefused, "",
     "lr-patience= lr-threshold= warmup-steps= hold-steps= decay-steps= phase-ratio= init-lr-scale= final-lr-scale= "
     "lr-deacy-period= lr-decay= epoch2lr= update2lr= shrink-min",
     "The schedules are fixed, polynomial_decay, inverse_sqrt, cosine and wsd, each with --warmup-updates."},
    {kRefused, "", "store-ema ema-decay= ema-start-update= ema-seed-model= ema-update-freq= ema-fp32",
     "Weft keeps no moving average of the weights."},
    {kRefused, "", "continue-once=", "Use --restore-file, which is also done only once."},
    {kRefused, "", "optimizer-overrides={} model-overrides={}", "Give the flags themselves."},
    {kRefused, "", "checkpoint-suffix=", "Choose another --save-dir."},
    {kRefused, "", "combine-valid-subsets,combine-val max-valid-steps,nval=",
     "Prepare the split that you want, and name it in --valid-subset."},
    {kRefused, "",
     "curriculum=0 grouped-shuffling update-epoch-batch-itr? update-ordered-indices-seed skip-remainder-batch",
     "Every epoch takes all the micro-batches, in an order that --seed decides."},
    {kRefused, "", "num-shards=1 shard-id=0", "Start several ranks, which divide the work."},
    {kRefused, "", "shorten-method=none shorten-data-split-list= truncate-source",
     "Samples are never cut short. Raise the limit on positions, or see --skip-invalid-size-inputs-valid-test."},
    {kRefused, "", "self-target past-target add-bos-token output-dictionary-size=-1",
     "A language model predicts every next token, and opens a text with the end-of-text token."},
    {kRefused, "",
     "adaptive-input adaptive-input-factor= adaptive-input-cutoff= adaptive-softmax-cutoff= adaptive-softmax-dropout=0 "
     "adaptive-softmax-factor= tie-adaptive-weights tie-adaptive-proj character-embeddings character-filters= "
     "character-embedding-dim= char-embedder-highway-layers= char-inputs",
     "Weft has plain token tables. For a smaller vocabulary, see `weft prep --bpe`."},
    {kRefused, "", "encoder-layerdrop=0 decoder-layerdrop=0 encoder-layers-to-keep= decoder-layers-to-keep=",
     "Weft drops no layers. The nearest is --dropout."},
    {kRefused, "", "quant-noise-pq=0 quant-noise-pq-block-size=8 quant-noise-scalar=0 quantization-config-path=",
     "Weft does not quantize weights. The nearest is --bf16."},
    {kRefused, "",
     "base-layers=0 base-sublayers= base-shuffle= scale-fc scale-attn scale-heads scale-resids no-cross-attention "
     "cross-self-attention encoder-xformers-att-config= decoder-xformers-att-config= export",
     "`--help model` lists what a model can have."},
    {kRefused, "", "merge-src-tgt-embed", "Use `weft prep --joined-dictionary` and --share-all-embeddings."},
    {kRefused, "", "encoder-embed-path= decoder-embed-path=", "Start weights come from --finetune-from-model."},
    {kRefused, "", "report-accuracy ignore-prefix-size=0",
     "The loss covers every target, and is all that is reported."},
    {kRefused, "", "share-encoders share-decoders", "All languages share one model: see --lang-pairs."},
    {kRefused, "", "source-dict= target-dict= fixed-dictionary=",
     "The dictionaries are those of DATA. In a data-bin, copy yours to dict.LANGUAGE.txt."},
    {kRefused, "", "langtoks= langtoks-specs=main lang-tok-replacing-bos-eos enable-lang-ids keep-inference-langtok",
     "Language tokens begin sentences as --encoder-langtok and --decoder-langtok say, and are never printed."},
    {kRefused, "",
     "extra-data= extra-lang-pairs=", "Add the folder to DATA after a colon, and its pairs to --lang-pairs."},
    {kRefused, "", "sampling-weights= sampling-weights-from-file= virtual-epoch-size=",
     "See --sampling-method, --sampling-temperature and --virtual-data-size."},
    {kRefused, "", "load-alignments align-suffix= alignfile= print-alignment? replace-unk?",
     "Weft has no word alignments."},
    {kRefused, "", "tokenizer=space bpe-codes= moses-no-dash-splits moses-no-escape",
     "Text is cut by the tokenizer that `weft prep --bpe` stored. Run any other on the text first."},
    {kRefused, "train plan", "eval-bleu-detok-args={}", "--eval-bleu-detok has no settings."},
    {kRefused, "prep", "dict-only", "Without it, the dictionary is written beside the token files."},
    {kRefused, "eval", "output-word-stats remove-bpe,post-process?",
     "The loss is per token, and --output-word-probs prints each token's."},
    {kRefused, "eval generate", "results-path=", "Redirect standard output."},
    {kRefused, "generate", "score-reference", "`weft eval` scores a split."},
    {kRefused, "", "scoring=bleu sacrebleu sacrebleu-tokenizer=", "It belongs to `weft generate`."},
    {kRefused, "generate",
     "match-source-len prefix-size=0 constraints? "
     "diverse-beam-groups=-1 diverse-beam-strength= diversity-rate=-1 lm-path= lm-weight=0 retain-dropout "
     "retain-dropout-modules= print-step iter-decode-max-iter= iter-decode-eos-penalty= iter-decode-with-beam= "
     "iter-decode-force-max-iter iter-decode-with-external-reranker retain-iter-history decoding-format= eos-token=",
     "Weft has plain beam search and sampling: see --beam, --lenpen and --sampling."},
});

constexpr auto kAdvice = std::to_array<Advice>({
    {"task", "multi,backtranslation,translation_", "The nearest is translation, or translation_multi_simple_epoch."},
    {"task", "masked,denoising,_lm,sentence_", "The nearest is language_modeling, from left to right."},
    {"arch", "wiki103,gbw", "It has adaptive inputs. The nearest without them is transformer_lm_big."},
    {"arch", "hf_gpt2", "Here OpenAI's models are gpt2, gpt2_medium, gpt2_large and gpt2_xl."},
    {"arch", "megatron,gpt2_big_wide,gpt2_bigger", "Give its sizes with the --decoder flags to transformer_lm_gpt."},
    {"arch", "conv_lm,lstm_lm", "Weft has only transformers. The nearest is transformer_lm."},
    {"arch", "conv,lstm", "Weft has only transformers. The nearest is transformer."},
    {"arch", "bart", "Here those are bart_base, bart_large, mbart_base and mbart_large."},
    {"arch", "multilingual,levenshtein,nonautoregressive,cmlm,insertion", "The nearest is transformer."},
    {"arch", "bert,xlm,masked_lm", "Weft has no models that are only an encoder."},
    {"bpe", "subword_nmt,fastbpe", "Cut the text with that program first, and join the output with --remove-bpe."},
    {"bpe", "hf_byte_bpe", "Here it is hf, with --tokenizer-json."},
    {"criterion", "label_smoothed_cross_entropy_,augmented", "The nearest is label_smoothed_cross_entropy."},
    {"criterion", "adaptive,vocab_parallel", "cross_entropy never holds all the logits either."},
    {"optimizer", "adamw,AdamW", "adam already decouples --weight-decay, and cpu_adam is PyTorch's AdamW exactly."},
    {"optimizer", "adafactor", "To save device memory, use adam with --shard-size or --cpu-offload."},
    {"optimizer", "nag,sgd,adagrad,adadelta,lamb", "The nearest is adam, which needs its own --lr, such as 5e-4."},
    {"lr-scheduler", "tri_stage,stable", "The nearest is wsd, which warms up, holds and falls linearly."},
    {"lr-scheduler", "triangular,linear", "The nearest is polynomial_decay, which is linear by default."},
    {"lr-scheduler", "plateau,manual,step,pass_through,constant",
     "The nearest is fixed, where --lr may list a rate for each epoch."},
});

}  // namespace

std::span<const Group> groups() {
  return kGroups;
}

std::span<const Advice> advice() {
  return kAdvice;
}

}  // namespace weft::fairseq
