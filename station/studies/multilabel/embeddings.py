"""What the layers of an ImageNet network make of spectrograms, cached by picture."""

import hashlib
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from station.atomic import atomic_path
from station.errors import StationError, needs_extra
from station.features.spectrograms import SPECTROGRAMS
from station.training.progress import progress

RANGE_DB = 80
BATCH = 16
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CAFFE_MEAN = np.array([103.939, 116.779, 123.68], np.float32)
VGG_LAYERS = {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2", "fc8": "head.fc"}
POOLED = "pooled"

# Pictures in; for each layer, an array [pictures, ...] out.
Runner = Callable[[Sequence[Image.Image]], list[NDArray[np.float32]]]


@dataclass(frozen=True)
class Network:
    """A timm model or an ONNX file. `caffe` gives an ONNX file BGR values of 0 to 255 less their mean."""

    name: str
    layers: tuple[str, ...]
    caffe: bool = False

    @classmethod
    def parse(cls, text: str, caffe: bool = False) -> "Network":
        """From NAME or NAME=LAYER,LAYER."""
        name, _, listed = text.partition("=")
        name = name.strip().removeprefix("timm/")
        layers = tuple(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
        if not name.lower().endswith(".onnx"):
            return cls(name, layers or (tuple(VGG_LAYERS) if name.startswith("vgg") else (POOLED,)))
        if not Path(name).is_file():
            raise StationError(f"{name}: no such ONNX file.")
        if not layers:
            raise StationError(f"{name}: name the layers to read, as in --network {name}=fc6,fc7")
        return cls(name, layers, caffe)

    @property
    def main_layer(self) -> str:
        """fc7, as in the paper, or else the middle one named."""
        return self.layers[len(self.layers) // 2]

    @property
    def is_onnx(self) -> bool:
        return self.name.lower().endswith(".onnx")


def picture(spectrogram: NDArray[np.float32]) -> Image.Image:
    """The loudest 80 dB in the viridis colours, low frequencies at the bottom."""
    scaled = np.clip((spectrogram[::-1] - spectrogram.max()) / RANGE_DB + 1, 0, 1)
    return Image.fromarray(matplotlib.colormaps["viridis"](scaled, bytes=True)[..., :3])


def embed(
    network: Network, clips: NDArray[np.float32], folder: Path, kinds: Collection[str] = tuple(SPECTROGRAMS)
) -> dict[tuple[str, str], NDArray[np.float32]]:
    """Features [clips, values] for each layer and spectrogram. The network is loaded only if the cache lacks some."""
    identity = hashlib.sha256(Path(network.name).read_bytes() if network.is_onnx else network.name.encode())
    identity.update(repr((network.layers, network.caffe)).encode())
    runner = cache(partial(_onnx_runner if network.is_onnx else _timm_runner, network))

    def cached(pictures: list[Image.Image]) -> list[list[NDArray[np.float32]]]:
        paths = [folder / f"{hashlib.sha256(identity.digest() + p.tobytes()).hexdigest()[:32]}.npz" for p in pictures]
        if new := {path: image for path, image in zip(paths, pictures, strict=True) if not path.exists()}:
            outputs = map(_flatten, runner()(list(new.values())))
            for path, *layers in zip(new, *outputs, strict=True):
                with atomic_path(path, sync=False) as draft, draft.open("wb") as file:
                    np.savez(file, *layers)
        return [_load(path) for path in paths]

    features = {}
    with progress(None, Path(network.name).name, "pictures", len(kinds) * len(clips)) as bar:
        for kind in kinds:
            rows = []
            for start in range(0, len(clips), BATCH):
                batch = [picture(SPECTROGRAMS[kind](clip)) for clip in clips[start : start + BATCH]]
                rows += cached(batch)
                bar.update(len(batch))
            for layer, values in zip(network.layers, zip(*rows, strict=True), strict=True):
                features[layer, kind] = np.stack(values)
    return features


def _load(path: Path) -> list[NDArray[np.float32]]:
    with np.load(path) as layers:
        return list(layers.values())


def _flatten(output: NDArray[np.float32]) -> NDArray[np.float32]:
    """Average a convolution's map [pictures, channels, height, width] or a transformer's [pictures, tokens, values]."""
    return output.mean(axis={3: (1,), 4: (2, 3)}.get(output.ndim, ()))


def _pixels(pictures: Iterable[Image.Image], height: int, width: int) -> NDArray[np.float32]:
    """[pictures, height, width, RGB], from 0 to 255."""
    return np.array([image.resize((width, height), Image.Resampling.BILINEAR) for image in pictures], np.float32)


def _normalised(pixels: NDArray[np.float32], mean: Sequence[float], std: Sequence[float]) -> NDArray[np.float32]:
    return ((pixels / 255 - np.array(mean)) / np.array(std)).astype(np.float32)


def _no_layer(network: Network, layer: str, names: Sequence[str]) -> StationError:
    return StationError(f'{network.name} has no layer "{layer}". Its last layers: {", ".join(names[-12:])}.')


def _timm_runner(network: Network) -> Runner:
    with needs_extra("networks"), warnings.catch_warnings(action="ignore"):
        import timm
        import torch

    try:
        model: Any = timm.create_model(network.name, pretrained=True).eval()
    except Exception as error:  # An unknown name, no connection and a refused download share no narrower class.
        raise StationError(f"{network.name}: timm cannot load this network ({str(error).splitlines()[0]})") from error
    modules = dict(model.named_modules())
    outputs: dict[str, list[NDArray[np.float32]]] = {layer: [] for layer in network.layers}

    def keep(layer: str, _: Any, inputs: Any, output: Any) -> None:
        # A copy, as the ReLU that follows works in place.
        outputs[layer].append((inputs[0] if layer == POOLED else output).numpy().copy())

    for layer in network.layers:
        module = model.get_classifier() if layer == POOLED else modules.get(layer, modules.get(VGG_LAYERS.get(layer)))
        if not isinstance(module, torch.nn.Module):
            raise _no_layer(network, layer, list(modules))
        module.register_forward_hook(partial(keep, layer))
    config = model.pretrained_cfg
    model.to(memory_format=torch.channels_last)

    def run(pictures: Sequence[Image.Image]) -> list[NDArray[np.float32]]:
        pixels = _normalised(_pixels(pictures, *config["input_size"][1:]), config["mean"], config["std"])
        for kept in outputs.values():
            kept.clear()
        with torch.inference_mode():
            model(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        return [kept[-1] for kept in outputs.values()]

    return run


def _onnx_runner(network: Network) -> Runner:
    import onnx
    import onnxruntime
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(network.name)
    except DecodeError as error:
        raise StationError(f"{network.name}: not an ONNX file ({error})") from error
    tensors = {name: name for node in model.graph.node for name in node.output}
    by_node = {node.name: node.output[0] for node in model.graph.node}
    wanted = []
    for layer in network.layers:
        if layer not in tensors and layer not in by_node:
            raise _no_layer(network, layer, list(tensors))
        wanted.append((by_node | tensors)[layer])
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(wanted))
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors derive straight from Exception.
        raise StationError(f"{network.name}: ONNX Runtime cannot load it ({str(error).splitlines()[0]})") from error
    source, *more = session.get_inputs()
    if more or len(source.shape) != 4 or source.shape[1] != 3 or source.type != "tensor(float)":
        raise StationError(f"{network.name}: needs one float input [1, 3, height, width], and has {source.shape}.")
    height, width = (size if isinstance(size, int) else 224 for size in source.shape[2:])

    def run(pictures: Sequence[Image.Image]) -> list[NDArray[np.float32]]:
        pixels = _pixels(pictures, height, width)
        pixels = pixels[..., ::-1] - CAFFE_MEAN if network.caffe else _normalised(pixels, IMAGENET_MEAN, IMAGENET_STD)
        # One at a time, as most published files fix the batch at 1.
        outputs = [session.run(wanted, {source.name: image[None]}) for image in pixels.transpose(0, 3, 1, 2)]
        return [np.concatenate(layer) for layer in zip(*outputs, strict=True)]

    return run
