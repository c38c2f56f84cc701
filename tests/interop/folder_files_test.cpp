// The files of a model's folder are read as transformers reads them, or refused by name.

#include "pretrained.hpp"

namespace weft::test {
namespace {

TEST_F(Pretrained, DocumentsThatAreTooLongAreLeftOutOnlyWhenAsked) {
  write_file(dir_ / "text", "we go\n" + std::string(99, '#') + "\n");
  prepare("--model model --documents lines");
  const std::string command = tuning("model", "run", 1) + " --sample-break-mode eos --disable-validation";
  expect_refused(command, "--skip-invalid-size-inputs-valid-test");
  EXPECT_THAT(succeed(command + " --skip-invalid-size-inputs-valid-test").all(),
              testing::AllOf(HasSubstr("are skipped"), testing::Not(HasSubstr("no effect"))));
}

TEST_F(Pretrained, APromptThatTheModelCouldReadIsNotCutUnasked) {
  patch("model/config.json", R"({"max_position_embeddings": 8192})");
  const std::string generate = "generate --cpu --threads 1 --path model --max-len-b 1";
  const std::string prompt = std::string(4099, '#') + "\n";
  const Outcome outcome = run(generate, "1", prompt);
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.errors, HasSubstr("Give --max-target-positions 4101."));
  succeed(generate + " --max-target-positions 4101", "1", prompt);
}

TEST_F(Pretrained, APlainFileReadsTheSameWhicheverSystemSavedIt) {
  int count = 0;
  for (const char* text : {"\xEF\xBB\xBFwe go\r\n\r\nnow\x1A", "we go\r\rnow"}) {
    write_file(dir_ / "text", text);
    const std::string data = std::to_string(++count);
    prepare("--model model", data);
    EXPECT_EQ(ids_in(data), encoded("model", "we go\n\nnow<|endoftext|>"));
  }
  prepare("--model model --documents files");
  EXPECT_EQ(ids_in("data"), encoded("model", "we go\r\rnow<|endoftext|>"));
}

TEST_F(Pretrained, TiedTablesAreReadHoweverTheyAreStored) {
  prepare("--model model");
  const auto loss_with = [&](bool tied, const std::function<void(Weights&)>& edit) {
    fs::remove(dir_ / "model" / kWeightsFile);
    patch("model/config.json", Json{{"tie_word_embeddings", tied}}.dump());
    edit_weights("model", edit);
    return loss("model");
  };
  const auto twice = [](Weights& w) { w[kTable] = w[kHfOutputTable]; };
  const double same = loss_with(false, twice);
  EXPECT_EQ(loss_with(true, twice), same);
  EXPECT_TRUE(ModelFile(dir_ / "model").description()->model.head.tied);
  EXPECT_EQ(loss_with(true, [](Weights& w) { w.erase(kTable); }), same);

  const auto nearly = [&](Weights& w) {
    twice(w);
    w[kHfOutputTable][3] += 2;
  };
  const double apart = loss_with(false, nearly);
  EXPECT_NE(apart, same);
  EXPECT_EQ(loss_with(true, nearly), apart);
  succeed("export --path model --out out");
  EXPECT_EQ(json("out/config.json")["tie_word_embeddings"], false);
}

TEST_F(Pretrained, TokensAddedBeyondTheTablesStartFromTheMeanRow) {
  Json tokenizer = json("model/tokenizer.json");
  tokenizer["added_tokens"].push_back({{"id", 272}, {"content", "ferry"}});
  tokenizer["added_tokens"].push_back({{"id", 273}, {"content", "gate"}});
  write_file(dir_ / "model/tokenizer.json", tokenizer.dump());
  prepare("--model model");
  EXPECT_THAT(ids_in("data"), testing::IsSupersetOf({272, 273}));
  succeed("export --path model --out out");
  EXPECT_EQ(json("out/config.json")["vocab_size"], 274);
  for (const char* name : {kTable, kHfOutputTable}) {
    std::vector<float> expected(272 * kWidth), grown(274 * kWidth);
    TensorFiles(hf_weights_in(dir_ / "model")).read({name}, 1, 0, expected);
    TensorFiles(hf_weights_in(dir_ / "out")).read({name}, 1, 0, grown);
    std::vector<double> sums(kWidth);
    for (int i = 0; i < 272 * kWidth; ++i) sums[i % kWidth] += expected[i];
    for (int i = 0; i < 2 * kWidth; ++i) expected.push_back(static_cast<float>(sums[i % kWidth] / 272));
    EXPECT_EQ(grown, expected) << name;
  }
  succeed(tuning("model", "grown", 1) + " --reproducible --batches-per-update 3", "1+2");
  succeed(tuning("out", "stored", 1) + " --reproducible --batches-per-update 3");
  EXPECT_EQ(final_hash("grown"), final_hash("stored"));
}

TEST_F(Pretrained, NewTokensOnSpareRowsStartFromTheMeanRow) {
  prepare("--model model");
  copy("model", "renewed");
  edit_weights("renewed", [](Weights& w) {
    for (const char* name : {kTable, kHfOutputTable}) {
      std::vector<double> sums(kWidth);
      for (int i = 0; i < kBos * kWidth; ++i) sums[i % kWidth] += w[name][i];
      for (int i = 0; i < 2 * kWidth; ++i) w[name][kBos * kWidth + i] = static_cast<float>(sums[i % kWidth] / kBos);
    }
  });
  const std::string flags = " --reproducible --batches-per-update 3";
  const std::string marked = flags + " --new-tokens <|bos|>,<|eot|>";
  succeed(tuning("model", "marked", 1) + marked, "1+2");
  succeed(tuning("model", "marked", 2) + marked);
  succeed(tuning("renewed", "stored", 2) + flags);
  EXPECT_EQ(final_hash("marked"), final_hash("stored"));
  expect_refused(tuning("model", "new", 1) + " --new-tokens <|pad|>", "has no token '<|pad|>'");
  expect_refused(tuning("stored/checkpoint_last.h5", "new", 1) + marked, "needs a Hugging Face folder");
}

TEST_F(Pretrained, NewTokensInTheDataNeedATrainedTable) {
  Json tokenizer = json("model/tokenizer.json");
  tokenizer["added_tokens"].push_back({{"id", 272}, {"content", "<pier>"}});
  write_file(dir_ / "model/tokenizer.json", tokenizer.dump());
  prepare("--model model");
  succeed(tuning("model", "unmet", 1) + " --lora-rank 2");
  EXPECT_THAT(succeed("export --path unmet/checkpoint_last.h5 --format peft --out peft").all(),
              HasSubstr("from id 272"));
  succeed(tuning("model", "named", 1) + " --lora-rank 2 --new-tokens <|eot|>");
  expect_refused("export --path named/checkpoint_last.h5 --format peft --out none", "rows of --new-tokens");
  succeed("export --path named/checkpoint_last.h5 --out merged");
  EXPECT_NEAR(loss("merged", "--tokens-per-sample 16"), loss("named/checkpoint_last.h5"), 1e-5);
  fs::rename(dir_ / "model", dir_ / "moved");
  succeed(tuning("model", "named", 2) + " --lora-rank 2 --new-tokens <|eot|> --base-model moved");

  fs::remove_all(dir_ / "data");
  write_file(dir_ / "text", "we meet at the <pier>\n");
  prepare("--model moved");
  for (const char* flags : {" --lora-rank 2", " --freeze embed_tokens"})
    expect_refused(tuning("moved", "met", 1) + flags, "the new token with the id 272");
  succeed(tuning("moved", "met", 1) + " --freeze layers");
  succeed(tuning("met/checkpoint_last.h5", "then", 1) + " --lora-rank 2");
}

TEST_F(Pretrained, GemmasImageTokenGetsNoRow) {
  Json tokenizer = json("model/tokenizer.json");
  tokenizer["added_tokens"].push_back({{"id", 272}, {"content", "<image_soft_token>"}, {"special", true}});
  write_file(dir_ / "model/tokenizer.json", tokenizer.dump());
  prepare("--model model");
  succeed(tuning("model", "run", 1));
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_EQ(json("out/config.json")["vocab_size"], 272);
  EXPECT_EQ(json("out/tokenizer.json"), tokenizer);
  const std::string generate = "generate --cpu --max-len-b 1 --path run/checkpoint_last.h5";
  succeed(generate, "1", "we\n");
  EXPECT_THAT(run(generate, "1", "<image_soft_token>\n").errors, HasSubstr("whose id is 272"));
  write_file(dir_ / "text", "a <image_soft_token>");
  expect_refused("prep --model model --trainpref text --destdir new", "whose id is 272");
}

TEST_F(Pretrained, TokensThatOnlyTheSettingsListAreAdded) {
  patch("plain/tokenizer.json", R"({"normalizer": {"type": "NFC"}})");
  patch("plain/tokenizer_config.json", R"({"added_tokens_decoder": {"270": {"content": "<|bos|>"},
      "272": {"content": "<think>", "normalized": false}, "273": {"content": "</think>", "lstrip": true}}})");
  Ids expected = encoded("plain", "\u0338");
  expected.insert(expected.begin(), 272);
  expected.push_back(273);
  EXPECT_EQ(encoded("plain", "<think>\u0338  </think>"), expected);
  prepare("--bpe hf --tokenizer-json plain/tokenizer.json --documents lines");
  succeed(tuning("plain", "run", 1));
}

TEST_F(Pretrained, AQwen2ExportKeepsAnotherTokenizerFromQwensClass) {
  prepare("--bpe bytes");
  succeed(
      "train data --cpu --threads 1 --arch qwen2 --decoder-layers 1 --decoder-embed-dim 8 --decoder-attention-heads 2 "
      "--decoder-kv-heads 2 --decoder-ffn-embed-dim 8 --tokens-per-sample 16 --batch-size 2 --lr 0.01 --max-update 1");
  succeed("export --path checkpoints/checkpoint_last.h5 --out out");
  EXPECT_EQ(json("out/tokenizer_config.json")["trust_remote_code"], true);
  EXPECT_THAT(encoded("out", "ab"), ElementsAre('a', 'b'));
}

TEST_F(Pretrained, EachRotarySpellingIsReadAsInTransformers) {
  const auto rotary = [&](const char* changes) {
    Json config = json("model/config.json");
    config.merge_patch(Json::parse(changes));
    const Rotary read = read_hf_config(config.dump(), "c").decoder.blocks.back().attention.rotary;
    return std::vector{read.theta, read.factor, static_cast<double>(read.original_positions)};
  };
  EXPECT_THAT(rotary(R"({"rope_scaling": {}, "rope_theta": 7})"), ElementsAre(30, 8, 32));
  EXPECT_THAT(rotary(R"({"original_max_position_embeddings": 16})"), ElementsAre(30, 8, 16));
  EXPECT_THAT(rotary(R"({"rope_parameters": {"original_max_position_embeddings": null}})"), ElementsAre(30, 8, 64));
  EXPECT_THAT(rotary(R"({"rope_scaling": {"type": "default"}, "rope_theta": 7})"), ElementsAre(7, 1, testing::_));
  EXPECT_THAT(input_error_of([&] { rotary(R"({"rope_parameters": {"full_attention": {"rope_theta": 5}}})"); }),
              HasSubstr("rope_parameters.full_attention is"));
}

TEST_F(Pretrained, FilesThatCannotBeHonouredAreRefusedByName) {
  prepare("--model model");
  const std::string prep = "prep --trainpref text --destdir new --model edited";
  const std::string eval = "eval data --gen-subset valid --cpu --path edited";
  const std::tuple<const char*, const char*, const char*, Words> cases[] = {
      {"tokenizer_config.json", R"({"add_prefix_space": true})", "add_prefix_space", {prep, eval}},
      {"tokenizer_config.json", R"({"split_special_tokens": true})", "split_special_tokens", {prep}},
      {"tokenizer_config.json", R"({"added_tokens_decoder": {"9": {"content": "<|bos|>"}}})", "the id 9", {prep}},
      {"special_tokens_map.json", R"({"pad_token": "<pad>"})", "special_tokens_map.json: pad_token", {prep}},
      {"added_tokens.json", R"({"ferry": 273})", "added_tokens.json has the token 'ferry'", {prep, eval}},
      {"adapter_config.json", "{}", "adapter_config.json", {eval}},
      {"config.json", R"({"transformers_weights": "other.safetensors"})", "transformers_weights", {eval}},
  };
  for (const auto& [file, changes, words, commands] : cases) {
    fs::remove_all(dir_ / "edited");
    copy("model", "edited");
    patch(fmt::format("edited/{}", file), changes);
    for (const std::string& command : commands) expect_refused(command, words);
  }
}

TEST_F(Pretrained, TheOlderFilesOfATokenizerAreHonoured) {
  const Json model = json("plain/tokenizer.json")["model"];
  std::string merges = "#version: 0.2\n";
  for (const Json& pair : model["merges"])
    merges += pair[0].get<std::string>() + " " + pair[1].get<std::string>() + "\n";
  fs::remove(dir_ / "plain/tokenizer.json");
  write_file(dir_ / "plain/vocab.json", model["vocab"].dump());
  write_file(dir_ / "plain/merges.txt", merges);
  patch("plain/added_tokens.json", R"({"<|eot|>": 271, "<|bos|>": 270})");
  patch("plain/special_tokens_map.json", R"({"bos_token": "<|bos|>", "eos_token": {"content": "<|eot|>"}})");
  patch("plain/tokenizer_config.json", R"({"add_bos_token": true})");
  const std::string text = "the ferry<|endoftext|> leaves<|eot|>";
  EXPECT_EQ(encoded("plain", text), encoded("model", text));
  const ModelDescription described = describe_hf_folder(dir_ / "plain");
  EXPECT_EQ(described.model.decoder.vocabulary.eos_id, kEot);
  EXPECT_THAT(prompt_start(described.model, described.tokenizers.target), ElementsAre(kBos));

  EXPECT_NE(encoded("plain", "e\u0301"), encoded("plain", "\u00E9"));
  patch("plain/tokenizer_config.json", R"({"tokenizer_class": "Qwen2Tokenizer"})");
  EXPECT_EQ(encoded("plain", "e\u0301"), encoded("plain", "\u00E9"));
  patch("plain/tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})");
  expect_refused("prep --trainpref text --model plain", "CLIPTokenizer");

  // The model still takes ids that were made elsewhere, and its export has the files.
  fs::create_directory(dir_ / "ids");
  write_file(dir_ / "ids/train.bin", std::string("a\0b\0c\0\0\1", 8));
  succeed("prep --from ids --vocab-size 272 --destdir data");
  succeed(tuning("plain", "run", 1));
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_EQ(read_file(dir_ / "out/merges.txt"), merges);
  EXPECT_EQ(json("out/vocab.json"), model["vocab"]);
  prepare("--model model", "other");
  expect_refused("eval other --gen-subset valid --cpu --path plain", "was not made with the tokenizer of plain");
}

TEST_F(Pretrained, ASentencePieceFolderIsPreparedTunedAndExported) {
  make_sentencepiece_folder("llama2", 1);
  patch("llama2/added_tokens.json", R"({"<|im_end|>": 48})");
  const std::string text = "the gate<|im_end|>at nine";
  const Ids ids = encoded("llama2", text);
  EXPECT_THAT(ids, testing::Contains(48));
  EXPECT_EQ(make_tokenizer(describe_hf_folder(dir_ / "llama2").tokenizers.target)->decode(ids), text);
  EXPECT_THAT(encoded("llama2", "</s><s>"), ElementsAre(2, 0));
  EXPECT_EQ(encoded("llama2", " the gate"), encoded("llama2", "the gate"));

  prepare("--model llama2");
  EXPECT_THAT(succeed(tuning("llama2", "run", 1)).output, HasSubstr("begins with the start token, id 0"));
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_EQ(encoded("out", text), ids);
  EXPECT_EQ(loss("out", "--tokens-per-sample 16"), loss("run/checkpoint_last.h5"));
}

TEST_F(Pretrained, ALongFileHasTheSentencePieceIdsOfItsWholeText) {
  make_sentencepiece_folder("llama2", 1);
  std::string text;
  while (text.size() < (size_t{5} << 19)) text += "the ferry leaves\nat nine ";
  write_file(dir_ / "long", text);
  succeed("prep --model llama2 --trainpref long --destdir data");
  EXPECT_TRUE(ids_in("data") == encoded("llama2", text + "</s>"));
}

TEST_F(Pretrained, ALongFileHasTheIdsOfItsWholeTextWhateverItsTokenizerDoes) {
  // The text's start gets a mark, and most places between words lie inside a replacement.
  patch("plain/tokenizer.json", R"({"normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "#"}, {"type": "Replace", "pattern": {"Regex": "(the )+end"}, "content": "!"}]}})");
  std::string text;
  while (text.size() < (size_t{5} << 19)) text += "the the the the the the the the end of ";
  write_file(dir_ / "long", text);
  for (const char* documents : {"files", "lines"}) {
    succeed(fmt::format("prep --model plain --trainpref long --documents {0} --destdir {0}", documents));
    EXPECT_TRUE(ids_in(documents) == encoded("plain", text + "<|endoftext|>")) << documents;
  }
}

TEST_F(Pretrained, LearntTokenizersAreExported) {
  for (const std::string kind : {"hf", "sentencepiece"}) {
    prepare(fmt::format("--bpe {} --vocab-size {}", kind, kind == "hf" ? 270 : 40), kind);
    succeed(fmt::format(
        "train {0} --cpu --threads 1 --arch llama --decoder-layers 1 --decoder-embed-dim 8 --decoder-attention-heads 2 "
        "--decoder-ffn-embed-dim 8 --save-dir {0}.run --max-update 1 --tokens-per-sample 8 --batch-size 2 --lr 0.01",
        kind));
    succeed(fmt::format("export --path {0}.run/checkpoint_last.h5 --out {0}.out", kind));
    prepare(fmt::format("--model {}.out --documents lines", kind), kind + ".again");
    EXPECT_EQ(ids_in(kind + ".again"), ids_in(kind)) << kind;
  }
}

TEST_F(Pretrained, DataOfAnotherSentencePieceModelIsRefused) {
  make_sentencepiece_folder("llama2", 1);
  make_sentencepiece_folder("other", 2);
  prepare("--bpe sentencepiece --sentencepiece-model llama2/tokenizer.model", "own");
  prepare("--bpe sentencepiece --sentencepiece-model other/tokenizer.model");
  const double own = loss("llama2", "", "own");
  expect_refused(tuning("llama2", "run", 1), "was not made with the tokenizer of llama2");

  // With only a tokenizer.json that Weft cannot run, its list of tokens decides.
  Json vocabulary = Json::object();
  int id = 0;
  for (const std::string& piece : sentencepiece_pieces(read_file(dir_ / "llama2/tokenizer.model"), ""))
    vocabulary[piece] = id++;
  patch("llama2/tokenizer.json", Json{{"model", {{"dropout", 0.5}, {"vocab", vocabulary}}}}.dump());
  patch("llama2/tokenizer.json", kStartTemplate);
  patch("llama2/tokenizer.json", R"({"post_processor": {"special_tokens": {"<|bos|>": {"ids": [0]}}}})");
  EXPECT_EQ(describe_hf_folder(dir_ / "llama2").tokenizers.target.kind, "sentencepiece");
  fs::remove(dir_ / "llama2/tokenizer.model");
  EXPECT_EQ(loss("llama2", "", "own"), own);
  expect_refused(tuning("llama2", "run", 1), "was not made with the tokenizer of llama2");
  expect_refused("generate --cpu --path llama2 --bpe sentencepiece --sentencepiece-model other/tokenizer.model",
                 "not the tokenizer that the model's own files describe");
}

TEST_F(Pretrained, DataWithTheSameTokensButOtherMergesIsRefused) {
  patch("plain/tokenizer.json", R"({"model": {"merges": []}})");
  prepare("--model plain");
  expect_refused(tuning("model", "run", 1), "was not made with the tokenizer of model");
}

TEST_F(Pretrained, PrepTakesAPlainFileWholeAndJsonLinesByRow) {
  write_file(dir_ / "rows.jsonl", "{\"text\": \"a\\nb\"}\n{\"text\": \"c\"}\n");
  succeed("prep --model model --trainpref text --validpref rows.jsonl --destdir data", "1x2");
  EXPECT_EQ(ids_in("data"), encoded("model", read_file(dir_ / "text") + "<|endoftext|>"));
  EXPECT_EQ(ids_in("data", "valid"), encoded("model", "a\nb<|endoftext|>c<|endoftext|>"));

  const std::string prep = "prep --destdir new --trainpref ";
  expect_refused(prep + "text --bpe hf --tokenizer-json model/tokenizer.json", "--bpe hf needs --documents for text");
  expect_refused(prep + "text,rows.jsonl --model model", "rows.jsonl is JSON Lines by its name");
  expect_refused(prep + "text --model model --bpe bytes", "--bpe has no use with --model");
  expect_refused(prep + "text --model model --json-key body", "--json-key has no use");
  expect_refused(prep + "text --model org/name", "--model org/name is no folder");
}

}  // namespace
}  // namespace weft::test
