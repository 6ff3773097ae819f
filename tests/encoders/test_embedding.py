"""Embedding, with the real MiniLM and DINOv2."""

import json
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import torchbudget as tb
from torchbudget.core import cache
from torchbudget.core.errors import UsageError
from torchbudget.data.encoders import IMAGE_ENCODER, Encoder, embed_readable, images, texts
from torchbudget.data.encoders import encoder as finding

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["My card has not come.", "Where is my card?", "The rate of exchange is poor", "卡 💳", ""]


@pytest.fixture(autouse=True)
def _fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHBUDGET_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def minilm():
    return Encoder.named(MINILM)


@pytest.fixture
def picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 9, 3), np.uint8))


def test_a_text_gets_the_models_own_vector_whatever_its_company(minilm, monkeypatch):
    from transformers import AutoModel, AutoTokenizer

    state = torch.get_rng_state()
    found = tb.data.embed([*TEXTS, TEXTS[0], None], minilm)
    assert torch.equal(torch.get_rng_state(), state)
    tokens = AutoTokenizer.from_pretrained(minilm.folder)
    network = AutoModel.from_pretrained(minilm.folder).double()
    for text, vector in zip([*TEXTS, TEXTS[0], ""], found, strict=True):
        mean = network(**tokens(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        torch.testing.assert_close(vector, (mean / mean.norm()).float())
    monkeypatch.setenv("TORCHBUDGET_CACHE", "off")
    assert torch.equal(tb.data.embed(TEXTS[1:2], minilm)[0], found[1])


def test_the_end_of_a_long_text_counts(minilm):
    start = "The meeting was held as usual. " * 40
    ends = ["A goal in the football match! " * 40, "The bank raised its interest rate. " * 40]
    found = tb.data.embed([start + ends[0], start + ends[1], "football", "interest rates"], minilm)
    assert (found[:2] @ found[2:].T).argmax(1).tolist() == [0, 1]


def test_an_interrupted_call_goes_on_from_a_private_cache(minilm, monkeypatch):
    monkeypatch.setattr(texts, "_PART_CHARACTERS", 1)
    done, encode = [], texts.TextNetwork.__call__

    def counted(network, some):
        if len(done) == 2:
            done.append(None)
            raise KeyboardInterrupt
        done.extend(some)
        return encode(network, some)

    monkeypatch.setattr(texts.TextNetwork, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        tb.data.embed(TEXTS, minilm)
    found = tb.data.embed(TEXTS, minilm)
    assert sorted(text for text in done if text is not None) == sorted(TEXTS)
    files = sorted(Path("cache").iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    files[0].write_bytes(files[0].read_bytes()[:-4] + b"oops")
    assert torch.equal(tb.data.embed(TEXTS, minilm), found)
    assert len(done) == len(TEXTS) + 2


def test_a_folder_is_the_same_encoder_until_a_file_changes(minilm):
    shutil.copytree(minilm.folder, "mine")
    assert Encoder.recorded(minilm.record(), "mine").digest == minilm.digest
    pooling = Path("mine/1_Pooling/config.json")
    pooling.write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert not torch.allclose(*(tb.data.embed(TEXTS[:1], name) for name in (minilm, "mine")))
    with pytest.raises(UsageError, match="are other ones"):
        Encoder.recorded(minilm.record(), "mine")
    Path("mine/model.safetensors").rename("mine/pytorch_model.bin")
    with pytest.raises(UsageError, match="can run code"):
        Encoder.named("mine")


def test_what_cannot_be_embedded_gets_one_line(minilm, monkeypatch):
    def out_of_reach(*_, **__):
        raise OSError("no route\nto the host")

    monkeypatch.setattr("huggingface_hub.snapshot_download", out_of_reach)
    for items, encoder, message in (
        (TEXTS, "some/encoder", "out of reach"),
        (TEXTS, "./absent", "not a folder"),
        ("one text", minilm, "a list of texts"),
        ([], minilm, "nothing to embed"),
        (["a.jpg", "b.PNG"], minilm, "names of images"),
        (["a", 3], minilm, "item 1 is of type int"),
        (["a" * 1_000_001], minilm, "limit is 1,000,000"),
    ):
        with pytest.raises(UsageError, match=message) as caught:
            tb.data.embed(items, encoder)
        assert "\n" not in str(caught.value)
    monkeypatch.setattr(finding, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match=r"\[encoders\]"):
        tb.data.embed(TEXTS, MINILM)


def test_images_are_read_as_a_person_sees_them(picture):
    exif = Image.Exif()
    exif[0x112] = 6  # to be turned a quarter clockwise
    picture.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    assert images.read_image("turned.png").tobytes() == picture.tobytes()
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save("clear.png")
    assert images.read_image("clear.png").getpixel((0, 0)) == (255, 255, 255)
    Image.fromarray(np.array([[0, 13107, 65535]], np.uint16)).save("deep.png")
    assert np.asarray(images.read_image("deep.png"))[0, :, 1].tolist() == [0, 51, 255]
    pixels = np.asarray(picture)
    for form in pixels, torch.tensor(pixels).permute(2, 0, 1) / 255:
        assert images.read_image(form).tobytes() == picture.tobytes()


def test_bad_images_are_named_and_the_rest_get_the_class_token(picture, monkeypatch):
    from transformers import AutoImageProcessor, AutoModel

    picture.save("good.png")
    picture.resize((400, 300)).save("huge.png")
    Path("cut.png").write_bytes(Path("good.png").read_bytes()[:100])
    Path("notes.jpg").write_text("not an image")
    monkeypatch.setattr(images, "MAX_PIXELS", 100_000)
    encoder, names = Encoder.named(IMAGE_ENCODER), "cut.png good.png huge.png notes.jpg gone.png"
    vectors, causes = embed_readable(names.split(), encoder)
    assert list(causes) == [0, 2, 3, 4]
    assert ("pixels" in causes[2], "not an image" in causes[3]) == (True, True)
    pixels = AutoImageProcessor.from_pretrained(encoder.folder)(picture, return_tensors="pt")
    token = AutoModel.from_pretrained(encoder.folder)(**pixels).last_hidden_state[0, 0]
    torch.testing.assert_close(vectors[1], token)
    with pytest.raises(UsageError, match=r"gone\.png.* cannot be read"):
        tb.data.embed(["good.png", "gone.png"], encoder)


def test_a_pools_model_names_its_encoder_and_takes_raw_texts(minilm):
    things = ["card", "transfer", "refund", "parcel", "pin", "account", "loan", "cheque"]
    known = [f"{start} my {thing}" for start in ("Where is", "I love") for thing in things]
    pool = tb.PoolSampler(tb.data.embed(known, minilm), classes=["query", "praise"])
    pool.tell([0, 1, 8, 9], ["query", "query", "praise", "praise"])
    pool.to_model(encoder=MINILM).save("model.safetensors")
    model, new = tb.load_model("model.safetensors"), ["I adore my salary", "Where is my salary"]
    assert model.encoder == MINILM
    assert model.predict(new).tolist() == ["praise", "query"]
    assert model.classes[model.predict_proba(new).argmax(1)].tolist() == ["praise", "query"]
    with pytest.raises(UsageError, match="are other ones"):
        tb.load_model("model.safetensors", encoder=IMAGE_ENCODER)
    with pytest.raises(UsageError, match="not the vectors of"):
        tb.PoolSampler(torch.eye(5), 2).to_model(encoder=MINILM)


@pytest.mark.long
def test_a_full_cache_needs_no_network_to_be_loaded(minilm):
    tb.data.embed(TEXTS, minilm)
    code = f"import sys, torchbudget as tb; tb.data.embed({TEXTS}, {MINILM!r})"
    code += "; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert cache.size() > 0
