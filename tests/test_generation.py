"""Generation with a growing cache. It must give eager's tokens, and reach a state in which nothing is recorded."""

import os
from functools import partial

import pytest
from scenarios import Library

import legato
from benchmarks.zoo import networks
from legato._core import testing

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def tiny_llama(framework):
    if framework == "paddle":
        pytest.importorskip("paddle")
        from benchmarks.zoo.paddle_llama import Llama

        return Llama(vocabulary=99, width=32, layers=2, heads=2, inner=32)
    transformers = pytest.importorskip("transformers")
    sizes = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, eos_token_id=None, **sizes)).eval()


def pretrained(name, repository):
    return getattr(pytest.importorskip("transformers"), name).from_pretrained(repository)


def seeded(lib, generate, prompts):
    networks.seed(lib.module, 5)
    return [generate(prompt).tolist() for prompt in prompts]


@pytest.mark.parametrize("framework", ["paddle", "torch"])
@pytest.mark.parametrize("sampled", [False, True], ids=["greedy", "sampled"])
@pytest.mark.parametrize("whole_call", [False, True], ids=["model", "generate"])
def test_steady_state(framework, sampled, whole_call):
    model, lib = tiny_llama(framework), Library(framework)
    prompts = [lib.of(lib.numbers.integers(3, 99, (1, length)), "int64") for length in (4, 7, 5, 9, 3, 12, 30, 2)]
    options = {"max_new_tokens": 6, "do_sample": sampled}
    wanted = seeded(lib, partial(model.generate, **options), prompts)
    if whole_call:
        generate = legato.jit(model.generate, backend="replay")
    else:
        generate = legato.jit(model, backend="replay", fullgraph=True).generate
    assert seeded(lib, partial(generate, **options), prompts[:4]) == wanted[:4]
    warm = legato.stats()
    assert seeded(lib, partial(generate, **options), prompts) == wanted
    steady = legato.stats()
    assert steady.recordings == warm.recordings
    assert steady.replays - warm.replays == steady.calls - warm.calls > 0


@pytest.mark.parametrize("framework", ["paddle", "torch"])
@pytest.mark.parametrize("sampled", [False, True], ids=["greedy", "sampled"])
def test_the_cache_of_a_whole_call_grows_in_place(framework, sampled, unchecked, lower):
    lower(growing_bytes=0)
    model, lib = tiny_llama(framework), Library(framework)
    prompts = [lib.of(lib.numbers.integers(3, 99, (2, length)), "int64") for length in (4, 7, 5, 30)]
    options = {"max_new_tokens": 40, "do_sample": sampled}
    wanted = seeded(lib, partial(model.generate, **options), prompts)
    before = testing.copies_saved()
    assert seeded(lib, partial(legato.jit(model.generate), **options), prompts) == wanted
    assert testing.copies_saved() - before >= 4 * 20 * len(prompts)


@pytest.mark.parametrize("sampled", [False, True], ids=["greedy", "sampled"])
def test_distilgpt2_gives_eagers_64_tokens(sampled):
    model, lib = pretrained("GPT2LMHeadModel", "distilbert/distilgpt2"), Library("torch")
    prompts = [lib.tensor([[464, 1621, 286, 262, 1748]])]
    options = {"min_new_tokens": 64, "max_new_tokens": 64, "do_sample": sampled, "pad_token_id": 50256}
    wanted = seeded(lib, partial(model.generate, **options), prompts)
    legato.jit(model, backend="replay")
    assert seeded(lib, partial(model.generate, **options), prompts) == wanted
    assert legato.stats(model).replays >= 60


def test_t5_translates_with_a_beam_search():
    model, lib = pretrained("T5ForConditionalGeneration", "google-t5/t5-small"), Library("torch")
    prompts = [lib.tensor([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 11, 8, 2004, 19, 422, 5, 1]])]
    wanted = seeded(lib, partial(model.generate, max_new_tokens=16, num_beams=2), prompts)
    legato.jit(model)
    assert seeded(lib, partial(model.generate, max_new_tokens=16, num_beams=2), prompts) == wanted
    assert legato.stats(model).replays >= 6


def test_whisper_transcribes():
    model, lib = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny"), Library("torch")
    prompts = [lib.new(1, 80, 3000)]
    options = {"min_new_tokens": 12, "max_new_tokens": 12, "language": "en"}
    wanted = seeded(lib, partial(model.generate, **options), prompts)
    legato.jit(model, backend="replay")
    assert seeded(lib, partial(model.generate, **options), prompts) == wanted
    assert legato.stats(model).replays >= 8
