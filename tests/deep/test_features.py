import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import histofeat
from histofeat.classifiers import BalancedLDA
from histofeat.deep import DeepFeatures, Weights
from histofeat.deep._device import Runtime
from histofeat.deep._preprocessor import Preprocessor
from histofeat.exceptions import ParameterError
from histofeat.features import FeatureSet, Haralick, Zoom, clear_cache
from histofeat.io import Tile

pytestmark = pytest.mark.slow


def embed_with_timm(network, images):
    config = timm.data.resolve_model_data_config(network)
    transform = timm.data.create_transform(**config)
    with torch.no_grad():
        return network.eval()(
            torch.stack([transform(Image.fromarray(image)) for image in images])
        ).numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def make_small_module(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.BatchNorm2d(5), torch.nn.ReLU())


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.full((3, 1, 1), 2.0))

    def forward(self, images):
        return images * self.gain


@pytest.fixture
def created_models(monkeypatch):
    """Record the arguments of each call of ``timm.create_model``."""
    calls, create_model = [], timm.create_model
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda *args, **kwargs: calls.append(args) or create_model(*args, **kwargs),
    )
    return calls


@pytest.mark.parametrize(
    "name",
    [
        "resnet50",
        "hf-hub:timm/resnet18.a1_in1k",
        "efficientnet_b0.ra_in1k",
        "inception_resnet_v2.tf_in1k",
        "vgg16.tv_in1k",
    ],
)
def test_embeddings_equal_timm(name, make_image):
    images = [make_image(0, 150, 150), make_image(1, 400, 260)]
    expected = embed_with_timm(timm.create_model(name, pretrained=True, num_classes=0), images)
    assert_close(DeepFeatures(name).fit_transform(images), expected)


@pytest.mark.parametrize("name", ["densenet161", "resnet101"])
def test_randomly_initialized_architectures_give_distinct_embeddings(name, images):
    values = DeepFeatures(name, weights=None, size=32).transform(images[:2])
    assert values.shape == (2, {"densenet161": 2208, "resnet101": 2048}[name])
    assert not np.allclose(*values)


@pytest.mark.parametrize("source", ["module", "pt", "safetensors", "local-dir"])
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_local_weights_equal_timm_and_are_saved_without_their_path(name, source, images, tmp_path):
    network, path = timm.create_model(name), tmp_path / f"weights.{source}"
    if source == "local-dir":
        timm.models.save_for_hf(network, path, safe_serialization=True)
    else:
        (save_file if source == "safetensors" else torch.save)(network.state_dict(), path)
    network.reset_classifier(0)
    extractor = {
        "module": DeepFeatures(network),
        "local-dir": DeepFeatures(f"local-dir:{path}"),
    }.get(source, DeepFeatures(name, weights=path))
    values = extractor.fit_transform(images[:3])
    assert_close(values, embed_with_timm(network, images[:3]))
    if source != "module":
        histofeat.save(extractor, tmp_path / "model")
        assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes()
        path.rename(tmp_path / "moved")
        clear_cache()
        np.testing.assert_array_equal(
            histofeat.load(tmp_path / "model").transform(images[:3]), values
        )


def test_repository_input_size_overrides_the_architecture_default(images, tmp_path):
    network = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1)
    timm.models.save_for_hf(network, tmp_path, safe_serialization=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["model_args"], config["pretrained_cfg"]["input_size"] = {"depth": 1}, [3, 32, 32]
    (tmp_path / "config.json").write_text(json.dumps(config))
    name = f"local-dir:{tmp_path}"
    expected = embed_with_timm(timm.create_model(name, pretrained=True, num_classes=0), images)
    assert_close(DeepFeatures(name).transform(images), expected)


def test_model_args_that_add_a_layer_without_weights_raise(images, tmp_path):
    network, name = timm.create_model("test_resnet"), f"local-dir:{tmp_path}"
    timm.models.save_for_hf(network, tmp_path, safe_serialization=True)
    network.reset_classifier(0)
    extractor = DeepFeatures(name, model_args={"num_classes": 0})
    assert_close(extractor.transform(images[:1]), embed_with_timm(network, images[:1]))
    extractor.model_args["block_args"] = {"attn_layer": "se"}
    with pytest.raises(ValueError, match=r"missing layer1\.0\.se\.fc1\.weight"):
        extractor.transform(images)


def test_float16_overflow_is_recomputed_in_float32():
    runtime, matrix = Runtime(torch.device("cpu"), torch.float16), torch.tensor([[300.0]])
    assert runtime.run_inference(torch.mm, matrix, matrix).item() == 90_000


def test_user_defined_module_loads_only_if_trusted(images, tmp_path):
    extractor = DeepFeatures(torch.nn.Sequential(Gain(), make_small_module()), size=16).fit(images)
    histofeat.save(extractor, tmp_path / "model")
    with pytest.raises(ValueError, match=r"Gain.*does not trust"):
        histofeat.load(tmp_path / "model")
    loaded = histofeat.load(tmp_path / "model", trusted=[Gain])
    np.testing.assert_array_equal(loaded.transform(images), extractor.transform(images))


def test_folds_load_no_weights_and_read_each_image_once(files, reads, created_models):
    model = make_pipeline(
        FeatureSet([("deep", DeepFeatures("resnet18", size=32)), ("haralick", Haralick())]),
        BalancedLDA(),
    )
    model[0].get_feature_names_out()
    created_models.clear()
    cross_val_score(model, files, ["a", "b"] * 4, cv=4, error_score="raise")
    assert (created_models, len(reads)) == ([], len(files))


def test_changed_weights_miss_the_cache(images, tmp_path):
    def assert_cache_miss(extractor, modify):
        original = extractor.transform(images)
        modify()
        assert not np.allclose(extractor.transform(images), original)

    module, path = make_small_module(), tmp_path / "weights.pt"
    assert_cache_miss(DeepFeatures(module, size=16), lambda: module[0].bias.data.add_(1))
    assert_cache_miss(DeepFeatures(module, size=16), lambda: setattr(module[1], "eps", 5.0))
    assert_cache_miss(
        DeepFeatures(module, size=16), lambda: module.register_forward_hook(lambda *args: -args[2])
    )
    torch.save(make_small_module(1).state_dict(), path)
    extractor = DeepFeatures(make_small_module(), weights=path, size=16)
    assert_cache_miss(extractor, lambda: torch.save(make_small_module(2).state_dict(), path))


def test_half_precision_is_close_and_cached_separately(images):
    full, half = (
        DeepFeatures("resnet18", size=64, precision=precision) for precision in ("full", "half")
    )
    full, half = full.transform(images), half.transform(images)
    assert 0 < np.linalg.norm(full - half) < 0.05 * np.linalg.norm(full)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("shape", [(150, 150), (301, 517), (40, 9)])
def test_fast_resizing_is_within_two_gray_levels_of_pillow(mode, shape, make_image):
    config = {"input_size": (3, 96, 96), "interpolation": "bicubic", "crop_pct": 0.9}
    image = make_image(0, *shape)
    exact, fast = (Preprocessor(config | {"crop_mode": mode}, is_exact) for is_exact in (1, 0))
    errors = np.abs(exact(image).astype(int) - fast(image))
    assert errors.max() <= 2
    assert errors.mean() < 0.02


def test_extract_equals_transform_and_works_in_zoom(images):
    extractor, tile = DeepFeatures("resnet18", size=32), Tile(images[0], 0.5)
    np.testing.assert_array_equal(extractor.extract(tile.load()), extractor.transform([tile])[0])
    assert Zoom(extractor, size=32).fit_transform([tile]).shape == (1, 512)


def test_unavailable_weights_and_invalid_parameters_raise(images, tmp_path, monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", raise_connection_error)
    torch.save(timm.create_model("resnet34").state_dict(), other_path := tmp_path / "other.pt")
    torch.save({"fc.bias": torch.zeros(1000)}, partial_path := tmp_path / "part.pt")
    (text_path := tmp_path / "text.pt").write_text("weights")
    for extractor, message in [
        (DeepFeatures("test_efficientnet"), "test_efficientnet.*no route"),
        (DeepFeatures("resnet18.no_such_tag"), "no_such_tag"),
        (DeepFeatures("resnet5O"), "not in timm.list_models"),
        (DeepFeatures("lenet8"), "no pretrained weights"),
        (DeepFeatures("resnet18", weights=tmp_path / "none.pt"), "none.pt"),
        (DeepFeatures("resnet18", weights=other_path), "other.pt do not match the architecture"),
        (DeepFeatures("resnet18", weights=partial_path), "Missing keys: conv1.weight"),
        (DeepFeatures("resnet18", weights=text_path), "text.pt"),
        (DeepFeatures("resnet18", weights=False), "weights must be"),
        (DeepFeatures("test_vit", weights=None, size=50), "50 × 50 px"),
        (DeepFeatures("resnet18", weights=None, device="cuda:99"), "device='cuda:99'"),
        (DeepFeatures("resnet18", model_args="num_classes=0"), "model_args must be"),
    ]:
        with pytest.raises((OSError, ValueError), match=f"(?s){message}"):
            extractor.fit(images)


@pytest.mark.parametrize(
    "params",
    [{"model": 3}, {"model_args": "depth=1"}, {"weights": False}, {"device": "cuda:99"}],
    ids=str,
)
def test_error_records_the_invalid_parameter(params, images):
    with pytest.raises(ParameterError) as caught:
        DeepFeatures(**{"model": "lenet8", "weights": None} | params).fit(images)
    assert [caught.value.parameter] == list(params)


def test_concurrent_callers_build_an_inference_module_once():
    weights, runtime = Weights(make_small_module(3)), Runtime(torch.device("cpu"), torch.float32)
    built_modules = []

    def build_module():
        time.sleep(0.05)  # so that the other threads request the module during the build
        built_modules.append(make_small_module())
        return built_modules[-1]

    with ThreadPoolExecutor(4) as executor:
        modules = list(executor.map(lambda _: weights.ready(build_module, runtime), range(4)))
    assert modules == built_modules * 4
    assert Weights(modules[0]).identity() == weights.identity()
