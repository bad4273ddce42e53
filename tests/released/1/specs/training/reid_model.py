import torch
from torch import nn


def conv_norm(inputs, outputs, size, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return conv, nn.BatchNorm2d(outputs)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = conv_norm(inputs, width, 1)
        self.conv2, self.bn2 = conv_norm(width, width, 3, stride)
        self.conv3, self.bn3 = conv_norm(width, 4 * width, 1)
        self.downsample = nn.Identity()
        if inputs != 4 * width:
            self.downsample = nn.Sequential(*conv_norm(inputs, 4 * width, 1, stride))

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu_()


def stage(inputs, width, blocks, stride):
    rest = [Bottleneck(4 * width, width, 1) for _ in range(blocks - 1)]
    return nn.Sequential(Bottleneck(inputs, width, stride), *rest)


class ResNet50(nn.Module):
    """Its weights are named as in torchvision, whose checkpoints it loads."""

    def __init__(self, last_stride):
        super().__init__()
        self.conv1, self.bn1 = conv_norm(3, 64, 7, 2)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = stage(64, 64, 3, 1)
        self.layer2 = stage(256, 128, 4, 2)
        self.layer3 = stage(512, 256, 6, 2)
        self.layer4 = stage(1024, 512, 3, last_stride)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))


class ReidNet(nn.Module):
    def __init__(self, identities, last_stride, neck, checkpoint):
        super().__init__()
        self.backbone = ResNet50(last_stride)
        self.neck = nn.BatchNorm1d(2048) if neck else nn.Identity()
        if neck:
            self.neck.bias.requires_grad_(False)
        self.classifier = nn.Linear(2048, identities, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)
        if checkpoint:
            self.load(torch.load(checkpoint, map_location="cpu", weights_only=True))

    def load(self, saved):
        """This model's own state dict, or an ImageNet ResNet-50's."""
        if "classifier.weight" in saved:
            self.load_state_dict(saved)
        else:
            kept = {k: v for k, v in saved.items() if not k.startswith("fc.")}
            self.backbone.load_state_dict(kept)

    def forward(self, images):
        features = self.backbone(images).mean((2, 3))
        return self.classifier(self.neck(features)), features
