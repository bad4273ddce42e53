from torch import nn


def conv_block():
    norm = nn.BatchNorm2d(32, eps=0.001)
    # With its default statistics, a backend could drop the BatchNorm and still pass.
    nn.init.normal_(norm.running_mean)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    nn.init.normal_(norm.bias)
    return nn.Sequential(nn.Conv2d(3, 32, 3, bias=False), norm, nn.ReLU())
