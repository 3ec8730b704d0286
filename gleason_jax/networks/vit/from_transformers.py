"""The layout of a transformers checkpoint: ViT, DINOv2, or DINOv2 with registers."""

from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat, PositiveInt

from gleason_jax.networks.vit.config import Shapes, ViTConfig
from gleason_jax.networks.vit.layout import CheckpointError, Layout, require

VIT_LAYERS = {
    "attention_norm": "layernorm_before",
    "mlp_norm": "layernorm_after",
    "mlp_in": "intermediate.dense",
    "mlp_out": "output.dense",
}
DINOV2_LAYERS = {"attention_norm": "norm1", "mlp_norm": "norm2", "mlp_in": "mlp.fc1", "mlp_out": "mlp.fc2"}
GATED_LAYERS = DINOV2_LAYERS | {"mlp_in": "mlp.weights_in", "mlp_out": "mlp.weights_out"}
# What transformers takes where a config is silent, beyond `_File`'s defaults.
DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"layer_norm_eps": 1e-12},
    "dinov2": {"patch_size": 14},
    "dinov2_with_registers": {},
}


class _File(BaseModel):
    model_type: Literal["vit", "dinov2", "dinov2_with_registers"]
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    patch_size: PositiveInt = 16
    image_size: PositiveInt = 224
    layer_norm_eps: float = 1e-6
    intermediate_size: PositiveInt = 3072
    mlp_ratio: FiniteFloat = 4
    use_swiglu_ffn: bool = False
    num_register_tokens: int = 4


class _Preprocessor(BaseModel):
    image_mean: tuple[float, float, float]
    image_std: tuple[float, float, float]


def transformers_layout(settings: dict[str, Any], preprocessor: dict[str, Any] | None, shapes: Shapes) -> Layout:
    """From the checkpoint's `config.json` and `preprocessor_config.json`, and the shapes of its tensors."""
    if (kind := str(settings["model_type"])) not in DEFAULTS:
        raise CheckpointError(f"its model_type is {kind}, and only {', '.join(DEFAULTS)} are supported")
    if settings.get("auto_map"):
        raise CheckpointError("its network is defined by code of its own, which is never run here")
    file = _File.model_validate(DEFAULTS[kind] | settings)
    gated = kind != "vit" and file.use_swiglu_ffn
    require(settings, {"num_channels": 3, "qkv_bias": True} | ({} if gated else {"hidden_act": "gelu"}))
    pixels = _normalization(preprocessor)
    config = ViTConfig(
        width=file.hidden_size,
        depth=file.num_hidden_layers,
        heads=file.num_attention_heads,
        mlp_width=_mlp_width(file),
        patch_px=file.patch_size,
        grid=(file.image_size // file.patch_size,) * 2,
        mean=pixels.image_mean,
        std=pixels.image_std,
        registers=file.num_register_tokens if kind == "dinov2_with_registers" else 0,
        layer_scale=kind != "vit",
        gated=gated,
        norm_epsilon=file.layer_norm_eps,
        antialias=kind == "dinov2_with_registers",
    )
    # A model with a head keeps its encoder under the name of its type.
    root = f"{kind}." if any(tensor.startswith(f"{kind}.") for tensor in shapes) else ""
    block = root + "encoder.layer.{}."
    layers = VIT_LAYERS if kind == "vit" else GATED_LAYERS if gated else DINOV2_LAYERS
    return Layout(
        config,
        patches=f"{root}embeddings.patch_embeddings.projection",
        class_token=f"{root}embeddings.cls_token",
        registers=f"{root}embeddings.register_tokens",
        positions=f"{root}embeddings.position_embeddings",
        norm=f"{root}layernorm",
        layers={
            "qkv": tuple(f"{block}attention.attention.{part}" for part in ("query", "key", "value")),
            "attention_out": (f"{block}attention.output.dense",),
            **{ours: (block + theirs,) for ours, theirs in layers.items()},
        },
        scales={"attention_out": f"{block}layer_scale1.lambda1", "mlp_out": f"{block}layer_scale2.lambda1"},
        prefix_positions=1,
        spare=rf"(classifier|{root}pooler\.dense)\.(weight|bias)|{root}embeddings\.mask_token",
    )


def _mlp_width(file: _File) -> int:
    if file.model_type == "vit":
        return file.intermediate_size
    plain = int(file.hidden_size * file.mlp_ratio)
    # Two thirds keeps the number of parameters, and is rounded up to a multiple of 8.
    return (2 * plain // 3 + 7) // 8 * 8 if file.use_swiglu_ffn else plain


def _normalization(preprocessor: dict[str, Any] | None) -> _Preprocessor:
    if preprocessor is None:
        raise CheckpointError(
            "it has no preprocessor_config.json. Put its files in a folder, and add one with the values from its "
            'model card, such as {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}'
        )
    require(preprocessor, {"do_rescale": True, "rescale_factor": 1 / 255})
    if not preprocessor.get("do_normalize", True):
        return _Preprocessor(image_mean=(0, 0, 0), image_std=(1, 1, 1))
    return _Preprocessor.model_validate(preprocessor)
