"""The layout of a timm checkpoint.

Its `config.json` is often not the whole story: the cards of UNI and Virchow tell users to pass layer scale and a gated
MLP as arguments. What the tensors show is therefore taken from them.
"""

import re
from typing import Any

from pydantic import BaseModel, Field, PositiveInt

from gleason_jax.networks.vit.config import Shapes, ViTConfig
from gleason_jax.networks.vit.layout import CheckpointError, Layout, require

# Width, depth and heads.
SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
    "giant": (1408, 40, 16),
}
DINOV2_GIANT = (1536, 40, 24)
ARCHITECTURE = re.compile(rf"vit_(?P<size>{'|'.join(SIZES)})_patch(?P<patch>\d+)_(?P<kind>224|384|dinov2|reg4_dinov2)")
# Its config names timm's plain giant, and its card has the rest.
UNI2_ARGUMENTS = {"embed_dim": 1536, "depth": 24, "num_heads": 24, "reg_tokens": 8, "no_embed_class": True}
SUPPORTED = {
    "in_chans": 3,
    "qkv_bias": True,
    "proj_bias": True,
    "class_token": True,
    "final_norm": True,
    "pos_embed": "learn",
    "qk_norm": False,
    "pre_norm": False,
    "dynamic_img_pad": False,
}
# These change only training or the head, or leave their mark on the tensors.
HARMLESS = re.compile(r"\w*drop\w*_rate|num_classes|global_pool|dynamic_img_size|weight_init|fix_init|fc_norm")


class _Arguments(BaseModel):
    """Those of timm's `VisionTransformer` that shape the network."""

    embed_dim: PositiveInt
    depth: PositiveInt
    num_heads: PositiveInt
    patch_size: PositiveInt
    img_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    reg_tokens: int = 0
    no_embed_class: bool = False
    init_values: float | None = None
    mlp_ratio: float | None = Field(None, allow_inf_nan=False)
    act_layer: str | None = None


class _Input(BaseModel):
    input_size: tuple[int, int, int] = (3, 224, 224)
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    license: str | None = None


class _File(BaseModel):
    architecture: str
    model_args: dict[str, Any] | None = None


def timm_input(settings: dict[str, Any]) -> _Input:
    """The input size, mean, standard deviation and licence in a `config.json`. Older ones have them at the top."""
    return _Input.model_validate(settings.get("pretrained_cfg", settings))


def timm_layout(settings: dict[str, Any], shapes: Shapes) -> Layout:
    """From the checkpoint's `config.json` and the shapes of its tensors."""
    file = _File.model_validate(settings)
    if not (name := ARCHITECTURE.fullmatch(file.architecture)):
        raise CheckpointError(f"its architecture, {file.architecture}, is not a plain or DINOv2 vision transformer")
    given, pixels = file.model_args or {}, timm_input(settings)
    require(given, SUPPORTED)
    for argument in given.keys() - _Arguments.model_fields.keys() - SUPPORTED.keys():
        if not HARMLESS.fullmatch(argument):
            raise CheckpointError(f"it sets {argument}, which is not supported")
    defaults = _defaults(name, shapes) | {"img_size": pixels.input_size[1:]}
    # UNI has its arguments at the top of the file.
    arguments = _Arguments.model_validate(defaults | settings | given)
    mlp_width, gated = _mlp(arguments, name, shapes)
    height, width = (arguments.img_size,) * 2 if isinstance(arguments.img_size, int) else arguments.img_size
    config = ViTConfig(
        width=arguments.embed_dim,
        depth=arguments.depth,
        heads=arguments.num_heads,
        mlp_width=mlp_width,
        patch_px=arguments.patch_size,
        grid=(height // arguments.patch_size, width // arguments.patch_size),
        mean=pixels.mean,
        std=pixels.std,
        registers=arguments.reg_tokens,
        layer_scale=bool(arguments.init_values) or any(tensor.endswith(".gamma") for tensor in shapes),
        gated=gated,
    )
    layers = {
        "attention_norm": "norm1",
        "qkv": "attn.qkv",
        "attention_out": "attn.proj",
        "mlp_norm": "norm2",
        "mlp_in": "mlp.fc1",
        "mlp_out": "mlp.fc2",
    }
    return Layout(
        config,
        patches="patch_embed.proj",
        class_token="cls_token",
        registers="reg_token",
        positions="pos_embed",
        norm="norm",
        layers={ours: ("blocks.{}." + theirs,) for ours, theirs in layers.items()},
        scales={"attention_out": "blocks.{}.ls1.gamma", "mlp_out": "blocks.{}.ls2.gamma"},
        prefix_positions=0 if arguments.no_embed_class else 1 + config.registers,
        spare=r"head\.(weight|bias)|mask_token",
    )


def _defaults(name: re.Match[str], shapes: Shapes) -> dict[str, Any]:
    """The arguments that the architecture's name stands for."""
    dinov2 = name["kind"].endswith("dinov2")
    size = DINOV2_GIANT if dinov2 and name["size"] == "giant" else SIZES[name["size"]]
    defaults: dict[str, Any] = dict(zip(("embed_dim", "depth", "num_heads"), size, strict=True))
    defaults |= {"patch_size": int(name["patch"]), "init_values": 1e-5 if dinov2 else None}
    if name["kind"] == "reg4_dinov2":
        defaults |= {"reg_tokens": 4, "no_embed_class": True}
    if name[0] == "vit_giant_patch14_224" and shapes.get("reg_token") == (1, 8, 1536):
        defaults |= UNI2_ARGUMENTS
    return defaults


def _mlp(arguments: _Arguments, name: re.Match[str], shapes: Shapes) -> tuple[int, bool]:
    """The MLP's width, and whether it is gated."""
    first, second = (shapes.get(f"blocks.0.mlp.{layer}.weight") for layer in ("fc1", "fc2"))
    if not first or not second:
        raise CheckpointError("it lacks the MLP tensors blocks.0.mlp.fc1.weight and blocks.0.mlp.fc2.weight")
    gated = first[0] == 2 * second[-1]
    # No tensor shows a gate's function. It is SiLU in every published model of these architectures.
    known_gate = name["size"] in ("huge", "giant") or name["kind"].endswith("dinov2")
    if gated and not known_gate and not arguments.act_layer:
        raise CheckpointError('its MLP has an unknown gate. If that is SwiGLU, add "act_layer": "silu" to model_args')
    if arguments.act_layer:
        require({"act_layer": arguments.act_layer}, {"act_layer": "silu" if gated else "gelu"})
    if arguments.mlp_ratio:
        return int(arguments.embed_dim * arguments.mlp_ratio) // (2 if gated else 1), gated
    return second[-1], gated
