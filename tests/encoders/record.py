"""Writes `expected.npz`. It needs PyTorch, torchvision, timm, transformers and the Hugging Face Hub, and no JAX:

python -m tests.encoders.record
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import timm
import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion

from tests.encoders import seeded

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
OPTIMUS = {"mean": [0.707223, 0.578729, 0.703617], "std": [0.211883, 0.230117, 0.177517]}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
VIRCHOW = {"img_size": 224, "init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": "", "dynamic_img_size": True}
UNI2 = {"embed_dim": 1536, "depth": 24, "num_heads": 24, "reg_tokens": 8, "no_embed_class": True}
# The architecture, the config's model_args, the arguments that only the model card has, and the normalization.
TIMM = {
    "timm_plain": ("vit_base_patch16_224", {"num_classes": 3}, {}, {"mean": [0.5] * 3, "std": [0.5] * 3}),
    "uni": ("vit_large_patch16_224", {}, {"init_values": 1e-5}, IMAGENET),
    "uni2": ("vit_giant_patch14_224", {}, UNI2 | SWIGLU | {"init_values": 1e-5, "mlp_ratio": 2.66667 * 2}, IMAGENET),
    "virchow": ("vit_huge_patch14_224", VIRCHOW, SWIGLU, IMAGENET),
    "virchow2": ("vit_huge_patch14_224", VIRCHOW | {"reg_tokens": 4}, SWIGLU, IMAGENET),
    "h_optimus": ("vit_giant_patch14_reg4_dinov2", {}, {"init_values": 1e-5}, OPTIMUS),
}
TINY_TIMM = {"embed_dim": 48, "depth": 3, "num_heads": 4, "patch_size": 4, "img_size": 20, "dynamic_img_size": True}
LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "patch_size": 16}
GIANT = {"hidden_size": 1536, "num_hidden_layers": 40, "num_attention_heads": 24, "image_size": 518}
TRANSFORMERS = {
    "vit_classifier": (transformers.ViTForImageClassification, {"intermediate_size": 80, "layer_norm_eps": 0.01}),
    "phikon": (transformers.ViTModel, {}),
    "phikon_v2": (transformers.Dinov2Model, LARGE),
    "midnight": (transformers.Dinov2Model, GIANT | {"use_swiglu_ffn": True}),
    "dinov2_registers": (transformers.Dinov2WithRegistersForImageClassification, {"num_register_tokens": 2}),
}
TINY_TRANSFORMERS = {"hidden_size": 40, "num_hidden_layers": 3, "num_attention_heads": 4, "patch_size": 4}


def as_json(value):
    return json.dumps(value).encode()


def shapes_of(tensors):
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


def timm_case(name, tiny):
    """The checkpoint's JSON files, and the arguments that its card adds."""
    architecture, arguments, card, normalization = TIMM[name]
    if tiny:
        # UNI2 is recognized by its size, so a tiny one has to say more in its config.
        stated = {key: card[key] for key in ("reg_tokens", "no_embed_class") if key in card}
        arguments, card = arguments | stated | TINY_TIMM, card | TINY_TIMM
    pixels = normalization | {"input_size": [3, 224, 224], "fixed_input_size": True}
    config = {"architecture": architecture, "num_classes": 0, "model_args": arguments, "pretrained_cfg": pixels}
    return {"config.json": config}, card


def timm_network(name, tiny, folder, pretrained):
    files, card = timm_case(name, tiny)
    (folder / "config.json").write_text(json.dumps(files["config.json"]))
    return files, timm.create_model(f"local-dir:{folder}", pretrained=pretrained, **card).eval()


def transformers_network(name, tiny):
    kind, arguments = TRANSFORMERS[name]
    if tiny:
        arguments = {"intermediate_size": 64} | arguments | TINY_TRANSFORMERS | {"image_size": 20}
    network = kind(kind.config_class(**arguments))
    processor = transformers.ViTImageProcessor(image_mean=IMAGENET["mean"], image_std=IMAGENET["std"])
    configs = {"config.json": network.config, "preprocessor_config.json": processor}
    return {file: json.loads(config.to_json_string()) for file, config in configs.items()}, network


def timm_tokens(network, pixels):
    """The class token, and then the patch tokens."""
    config = timm.data.resolve_data_config({}, model=network)
    x = (torch.tensor(pixels) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    tokens = network.forward_features(x.permute(0, 3, 1, 2))
    return torch.cat([tokens[:, :1], tokens[:, network.num_prefix_tokens :]], 1).numpy()


def transformers_tokens(source, pixels):
    network = transformers.AutoModel.from_pretrained(source).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    x = processor(list(pixels), do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
    options = {"interpolate_pos_encoding": True} if network.config.model_type == "vit" else {}
    tokens = network(x, **options).last_hidden_state
    return torch.cat([tokens[:, :1], tokens[:, 1 + getattr(network.config, "num_register_tokens", 0) :]], 1).numpy()


def tiny_records(name, folder):
    """Each library loads the very files that the tests write again."""
    if name in TIMM:
        files, network = timm_network(name, True, folder, False)
        shapes = shapes_of(network.state_dict())
    else:
        files, network = transformers_network(name, True)
        network.save_pretrained(folder)
        shapes = shapes_of(safetensors.numpy.load_file(folder / "model.safetensors"))
    seeded.write_checkpoint(folder, files, seeded.tensors(shapes))
    yield f"tiny {name}", as_json({"files": files, "shapes": shapes})
    for rows, columns in seeded.TINY_GRIDS:
        pixels = seeded.pixels(4 * rows, 4 * columns)
        if name in TIMM:
            yield f"tiny {name} {rows}", timm_tokens(timm_network(name, True, folder, True)[1], pixels)
        else:
            yield f"tiny {name} {rows}", transformers_tokens(folder, pixels)


def full_size_record(name, folder):
    """The shapes of a network that is built without memory, and the settings that no shape shows."""
    with torch.device("meta"):
        if name in TIMM:
            files, network = timm_network(name, False, folder, False)
            tensors, heads, epsilon = network.state_dict(), network.blocks[0].attn.num_heads, network.norm.eps
        else:
            files, network = transformers_network(name, False)
            tensors = revert_weight_conversion(network, network.state_dict())
            heads, epsilon = network.config.num_attention_heads, network.layernorm.eps
    return as_json({"files": files, "shapes": shapes_of(tensors), "heads": heads, "epsilon": epsilon})


@torch.no_grad()
def main():
    records = {"versions": ", ".join(f"{one.__name__} {one.__version__}" for one in (torch, timm, transformers))}
    for name in seeded.TINY:
        with tempfile.TemporaryDirectory() as folder:
            records |= tiny_records(name, Path(folder))
            if name in seeded.FULL_SIZE:
                records[f"full {name}"] = full_size_record(name, Path(folder))
    for name in seeded.REAL:
        for side in seeded.REAL_SIDES_PX:
            tokens = transformers_tokens(name, seeded.pixels(side, side)[:1])[0]
            records[f"{name} {side}"] = np.stack([tokens[0], tokens[1:].mean(0), tokens[3]])
    np.savez_compressed(seeded.RECORD, **records)


if __name__ == "__main__":
    main()
