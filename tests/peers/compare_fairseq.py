"""Move small models from Weft to fairseq and from fairseq to Weft, and compare their scores.

    python tests/peers/compare_fairseq.py [CASE...]

Needs fairseq 0.12 and safetensors.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from comparison import ROOT, SHARED, Comparison, argument_parser
from fairseq import checkpoint_utils, options, tasks
from safetensors.torch import load_file

DECODER = "--decoder-layers=2 --decoder-embed-dim=32 --decoder-ffn-embed-dim=48 --decoder-attention-heads=4"
LANGUAGE_MODEL = f"--task=language_modeling --tokens-per-sample=48 {DECODER}"
TRANSLATION = f"--task=translation --arch=transformer -s en -t fi {DECODER} {DECODER.replace('decoder', 'encoder')}"
TABLES = "--decoder-input-dim=32 --decoder-output-dim=32"
CASES = {
    "gpt3": f"{LANGUAGE_MODEL} --arch=transformer_lm_gpt3_small {TABLES}",
    "post-norm": f"{LANGUAGE_MODEL} --arch=transformer_lm --decoder-input-dim=16 --decoder-output-dim=24",
    "translation": f"{TRANSLATION} --encoder-layers=1",
    "shared": f"{TRANSLATION} --share-all-embeddings --encoder-normalize-before --decoder-normalize-before "
    "--encoder-learned-pos --layernorm-embedding --activation-fn=gelu",
}
TRAINING = "--optimizer=adam --lr=0.003 --batch-size=4 --max-update=20 --disable-validation --cpu"


def peer_nats(model: Any, task: Any) -> float:  # noqa: ANN401
    task.load_dataset("valid")
    data = task.dataset("valid")
    batch = data.collater([data[index] for index in range(len(data))])
    with torch.inference_mode():
        logits = model.eval()(**batch["net_input"])[0]
    pad = task.target_dictionary.pad()
    return float(torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["target"].flatten(), ignore_index=pad))


def data_for(run: Comparison, name: str) -> Path:
    if name != "shared":
        return SHARED / "reference" / ("translation" if name == "translation" else "lm-gpt3") / "data-bin"
    text = SHARED / "reference/translation/text"
    flags = ["-s", "en", "-t", "fi", "--trainpref", text, "--validpref", text, "--joined-dictionary"]
    run.run(sys.executable, "-m", "fairseq_cli.preprocess", *flags, "--destdir=data")
    return run.folder / "data"


def compare(run: Comparison, name: str) -> None:
    data, flags = data_for(run, name), f"{CASES[name]} {TRAINING}".split()
    run.train_on_2x2(data, *flags)
    run.weft("export", "--path=checkpoints/checkpoint_last.h5", "--out=export", "--format=fairseq")
    export = run.folder / "export"
    args = options.parse_args_and_arch(
        options.get_training_parser(), [str(export), *(export / "fairseq.flags").read_text().split()]
    )
    task = tasks.setup_task(args)  # with the exported dictionaries
    model = task.build_model(args)
    model.load_state_dict(load_file(export / "model.safetensors"), strict=True)
    (task.cfg if hasattr(task, "cfg") and not hasattr(task, "args") else task.args).data = str(data)
    ours = run.nats(data, "--gen-subset=valid", "--path=checkpoints/checkpoint_last.h5")
    run.check_loss(ours, peer_nats(model, task), f"{name}, from Weft to fairseq")

    run.run(sys.executable, "-m", "fairseq_cli.train", data, *flags, "--save-dir=theirs", "--num-workers=0")
    pickle = run.folder / "theirs/checkpoint_last.pt"
    run.run(sys.executable, ROOT / "app/weft_from_fairseq.py", pickle, "converted.safetensors")
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(pickle)])
    ours = run.nats(data, "--gen-subset=valid", "--path=converted.safetensors")
    run.check_loss(ours, peer_nats(model, task), f"{name}, from fairseq to Weft")
    tuning = ["--tokens-per-sample=48"] if "language_modeling" in CASES[name] else []
    run.weft("train", data, "--finetune-from-model=converted.safetensors", *tuning, *TRAINING.split(), "--save-dir=on")
    after = run.nats(data, "--gen-subset=valid", "--path=on/checkpoint_last.h5")
    run.check(after < ours, f"{name}, fine-tuned with no arch flags: {after:.6f} nats")


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    args = parser.parse_args()
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    failures = 0
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            run = Comparison(args.weft, Path(folder))
            compare(run, name)
            failures += run.failures
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
