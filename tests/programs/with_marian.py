"""Runs in Transformers' own environment: a JSON list of requests in, their results out."""

import contextlib
import io
import json
import os
import random
import sys
from pathlib import Path

import sentencepiece
import torch
import transformers

TAG = ">>en<<"


def train(folder, pairs, updates, units, pieces, saved_as, **config):
    """As OPUS-MT's are: two unigram models over one vocab.json, which ends in the start token."""
    torch.manual_seed(0)
    folder, tokens = Path(folder), dict.fromkeys(["</s>", "<unk>", TAG, ">>fr<<"])
    folder.mkdir()
    for name, lines in zip(("source.spm", "target.spm"), zip(*pairs)):
        settings = {"vocab_size": pieces, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_writer=(written := io.BytesIO()), **settings
        )
        (folder / name).write_bytes(written.getvalue())
        cutter = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
        tokens |= dict.fromkeys(p for line in lines for p in cutter.encode(line, out_type=str))
        tokens |= dict.fromkeys("".join(lines).replace(" ", "▁"))
    ids = {token: index for index, token in enumerate([*tokens, "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    files = [str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")]
    tokenizer = transformers.MarianTokenizer(*files, source_lang="de", target_lang="en")
    tokenizer.save_pretrained(folder)

    pad = ids["<pad>"]
    sizes = {"d_model": units, "vocab_size": len(ids), "encoder_layers": 2, "decoder_layers": 1}
    for stack in ("encoder", "decoder"):
        sizes |= {f"{stack}_ffn_dim": 2 * units, f"{stack}_attention_heads": 4}
    usual = {"activation_function": "swish", "scale_embedding": True, "dropout": 0.0}
    usual |= {"pad_token_id": pad, "decoder_start_token_id": pad, "init_std": 0.06}
    net = transformers.MarianMTModel(transformers.MarianConfig(**sizes | usual | config))
    net.final_logits_bias.normal_(0, 0.3)
    optimizer = torch.optim.Adam(net.parameters(), betas=(0.9, 0.98))
    for update in range(updates):
        optimizer.param_groups[0]["lr"] = 0.4 / units * min(update / 30, 1 - update / updates)
        sources, targets = zip(*random.Random(update).sample(pairs, 32))
        tagged = [f"{TAG} {line}" for line in sources]
        batch = tokenizer(tagged, text_target=list(targets), padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == pad] = -100
        optimizer.zero_grad()
        net(**batch).loss.backward()
        optimizer.step()
    net.generation_config.bad_words_ids = [[pad]]
    net.save_pretrained(folder)
    if saved_as != "safetensors":
        (folder / "model.safetensors").unlink()
        zipped = {"_use_new_zipfile_serialization": saved_as == "zip"}
        torch.save(net.state_dict(), folder / "pytorch_model.bin", **zipped)


def run(folder, pairs):
    """Each pair's ids and logits, and the source's greedy translation."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    net, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    found = {"sources": [], "targets": [], "logits": [], "greedy": []}
    for source, target in pairs:
        batch = tokenizer(source, text_target=target, return_tensors="pt")
        with torch.no_grad():
            found["logits"] += net.eval()(**batch).logits.tolist()
        found["sources"] += batch["input_ids"].tolist()
        found["targets"] += batch.pop("labels").tolist()
        most = 3 * len(found["sources"][-1]) + 10
        written = net.generate(**batch, num_beams=1, max_length=most + 1, forced_eos_token_id=None)
        found["greedy"] += tokenizer.batch_decode(written, skip_special_tokens=True)
    return found


def card(folder, sentence):
    """By the program in an exported folder's README."""
    os.chdir(folder)
    exec(Path("README.md").read_text().split("```")[3].removeprefix("python"), names := {})
    return names["translate"]([sentence], beams=1)


requests = json.load(sys.stdin)
with contextlib.redirect_stdout(sys.stderr):
    results = [globals()[request.pop("do")](**request) for request in requests]
json.dump(results, sys.stdout)
