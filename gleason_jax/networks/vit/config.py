"""What tells one vision transformer from another, and the arrays that follow from it."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

Shapes = dict[str, tuple[int, ...]]
Positive = Annotated[FiniteFloat, Field(gt=0)]


class ViTConfig(BaseModel):
    """A pre-norm vision transformer with a class token and learned positions. It is frozen and hashable."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    width: PositiveInt
    depth: Annotated[int, Field(gt=0, le=256)]
    heads: PositiveInt
    # The channels that enter the MLP's second layer. A gated MLP's first layer makes twice as many.
    mlp_width: PositiveInt
    patch_px: PositiveInt
    # The rows and columns of patches that have a learned position.
    grid: tuple[PositiveInt, PositiveInt]
    # Of red, green and blue, on a scale of 0 to 1.
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    std: tuple[Positive, Positive, Positive]
    registers: NonNegativeInt = 0
    layer_scale: bool = False
    # SwiGLU in place of GELU.
    gated: bool = False
    norm_epsilon: Positive = 1e-6
    # Which of PyTorch's two bicubic filters resamples the positions.
    antialias: bool = True

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        return self


def block_shapes(config: ViTConfig) -> Shapes:
    """The names and shapes of one block's arrays, such as `qkv.kernel`: (384, 1152)."""
    width = config.width
    kernels = {
        "qkv": (width, 3 * width),
        "attention_out": (width, width),
        "mlp_in": (width, config.mlp_width * (2 if config.gated else 1)),
        "mlp_out": (config.mlp_width, width),
    }
    shapes: Shapes = {}
    for layer, shape in kernels.items():
        shapes |= {f"{layer}.kernel": shape, f"{layer}.bias": shape[1:]}
    for branch in ("attention", "mlp"):
        shapes |= {f"{branch}_norm.scale": (width,), f"{branch}_norm.bias": (width,)}
        if config.layer_scale:
            shapes[f"{branch}_out.scale"] = (width,)
    return shapes


def weight_shapes(config: ViTConfig) -> Shapes:
    """Every array's name and shape. The blocks are stacked: `blocks.qkv.kernel` is (12, 384, 1152).

    `embedding.prefix` is the class token and then the registers, each with its position, if it has one, already added.
    """
    width = config.width
    return {
        "embedding.kernel": (config.patch_px, config.patch_px, 3, width),
        "embedding.bias": (width,),
        "embedding.prefix": (1 + config.registers, width),
        "embedding.positions": (*config.grid, width),
        **{f"blocks.{name}": (config.depth, *shape) for name, shape in block_shapes(config).items()},
        "norm.scale": (width,),
        "norm.bias": (width,),
    }
