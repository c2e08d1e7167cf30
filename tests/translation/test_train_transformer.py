import re
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from gluon_mp.tasks.translation.transformer import recipe_of
from gluon_mp.training.schedules import Position

from support.commands import ROOT, assert_same_run, events, finish, merged, resolved, start


def flags_of(line):
    return resolved(f"train_transformer --train data {line}")


def test_the_base_recipe_is_the_papers():
    flags = flags_of("--recipe base")
    model, update, recipe = flags.model, flags.update, recipe_of(flags)
    sizes = (model.num_units, model.hidden_size, model.num_layers, model.num_heads)
    assert sizes == (512, 2048, 6, 8) and (model.norm, flags.data.vocabulary) == ("post", "joint")
    assert (update.dropout, model.label_smoothing, update.tokens) == (0.1, 0.1, 25000)
    assert (recipe.optimizer.beta2, recipe.optimizer.epsilon, recipe.optimizer.wd) == (
        0.98,
        1e-9,
        0,
    )
    assert (flags.validation.lp_alpha, flags.validation.num_averages) == (0.6, 5)
    for step in (1, 3999, 4000, 4001, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert recipe.schedule(Position(step - 1, 100_000, 0, 1)) == pytest.approx(expected)


def test_a_given_size_or_length_takes_the_place_of_the_recipes():
    assert flags_of("--batch_size 32").update.max_tokens is None
    assert flags_of("--batch_size 32 --max_tokens 1280").update.max_tokens == 1280
    assert flags_of("--recipe base").run.max_updates == 100_000
    assert flags_of("--recipe base --epochs=10").run.max_updates is None
    assert flags_of("--resume --average_checkpoint").run.resume
    assert recipe_of(flags_of("--optimizer adam")).optimizer.wd == 0


def test_gluonnlps_flags():
    flags = flags_of(
        "--num_units 64 --hidden_size 96 --num_layers 2 --num_heads 2 --dropout 0.3 --epsilon 0.2 "
        "--warmup_steps 100 --num_accumulated 16 --average_checkpoint --lp_alpha 0.6 --gpus 0,1 "
        "--batch_size 2700 --lr 2.0 --bucket_scheme exp --num_buckets 20"
    )
    assert (flags.model.label_smoothing, flags.update.accumulate) == (0.2, 16)
    assert flags.validation.num_averages == 5
    batch, rate = recipe_of(flags).warnings
    assert "--max_tokens" in batch and "--lr 0.025." in rate


@pytest.mark.parametrize("subwords", [0, 60])
def test_a_joint_vocabulary_has_one_embedding(run, corpus, subwords):
    run.train("transformer", f"--recipe base --subwords {subwords} --tgt_max_len 30")
    source, target = (path.read_bytes() for path in sorted(Path("run").glob("vocab.*")))
    assert source == target and b"c" in source and b"C" in source
    tables = [name for name in load_file("run/model.safetensors") if "embedding" in name]
    assert tables == ["target_embedding.weight"]
    out = run(f"translate --model run --input {corpus}/valid.en").out
    assert out == Path("run/best_valid_out.txt").read_text()


def test_the_default_batches_do_not_depend_on_the_devices(run):
    line = run.line("transformer", "--optimizer sgd --lr 0.1").replace("--batch_size 8", "")
    run(merged(f"{line} --max_tokens 60 --save_dir one"))
    run(f"{line} --max_tokens 30 --num_accumulated 2 --cpu_contexts 3")
    assert_same_run("run", "one")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--num_heads 3", "--num_units 16 must be a multiple of --num_heads 3"),
        ("--num_units 1000000", "--num_units must be at most"),
        ("--hidden_size 1000000", "--hidden_size must be at most"),
        ("--num_layers 1000000", "--num_layers must be at most"),
        ("--beam_size 1000000", "--beam_size must be at most"),
        ("--subwords 99999999999", "--subwords must be at most"),
        ("--lp_alpha 1000", "--lp_alpha must be at most"),
        ("--lp_k nan", "--lp_k must be at least"),
        ("--warmup_steps -1", "--warmup_steps must be at least"),
        ("--scaled", "--scaled is not needed"),
        ("--bleu 13a", "--bleu_tokenizer"),
        ("--vocabulary joint --src_vocab a --tgt_vocab b", "joint needs one vocabulary"),
        ("--model_parameters a", "not a whole MXNet"),
    ],
)
def test_mistakes_are_named(run, flags, named):
    Path("a").write_text("red\n")
    Path("b").write_text("RED\n")
    assert re.search(named, run.train("transformer", flags, status=2).err)
    assert not Path("run/run.json").exists()


@pytest.mark.slow
def test_the_demonstration(tmp_path):
    out, err = finish(start("", [ROOT / "scripts/train_transformer.py"], cwd=tmp_path), seconds=900)
    assert "demonstration" in err.splitlines()[0] and "Warning" not in err
    assert out.count("Translation:") == 3
    assert events(tmp_path / "out_dir", "test")[0]["bleu"] > 90
