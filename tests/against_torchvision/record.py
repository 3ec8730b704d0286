"""Writes `expected.npz`. It needs only PyTorch and torchvision:

python -m tests.against_torchvision.record
"""

import json

import numpy as np
import torch
import torchvision

from tests.against_torchvision import seeded


def with_seeded_weights(network):
    shapes = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    network.load_state_dict({name: torch.tensor(array) for name, array in seeded.weights(shapes).items()})
    return network.eval(), json.dumps(shapes).encode()


def main():
    # The preprocessing of the ImageNet weights themselves.
    preset = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    x = torch.tensor(seeded.pixels()).permute(0, 3, 1, 2) / 255
    x = torchvision.transforms.Normalize(preset.mean, preset.std)(x)
    resnet, resnet_shapes = with_seeded_weights(torchvision.models.resnet18(num_classes=4))
    # DenseNet-121's class, narrower and shallower. One block keeps layers whose numbers have two digits.
    densenet, densenet_shapes = with_seeded_weights(torchvision.models.DenseNet(8, (2, 3, 11, 2), 16))
    with torch.no_grad():
        np.savez_compressed(
            seeded.RECORD,
            versions=f"torch {torch.__version__}, torchvision {torchvision.__version__}",
            resnet_shapes=resnet_shapes,
            resnet_logits=resnet(x).numpy(),
            densenet_shapes=densenet_shapes,
            densenet_features=densenet.features(x).relu().permute(0, 2, 3, 1).numpy(),
        )


if __name__ == "__main__":
    main()
