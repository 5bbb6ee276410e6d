"""Exports detectors and segmenters with open image sizes.

Their weights are random, and scaled so that a picture gives many detections with different scores, and a grey one none.
"""

import re
import warnings

import torch
import torchvision
from torch import nn
from torchvision.models import detection

from pictures import MEAN, picture

CLASSES = 6
UNTRAINED = {"weights": None, "weights_backbone": None, "num_classes": CLASSES}
RESIZED = {"min_size": 192, "max_size": 320}

# The mean and the deviation that calibration gives the outputs of each head.
HEADS = {
    r"rpn.head.cls_logits": (0, 2),
    r"rpn.head.bbox_pred|head.regression_head.bbox_reg": (0, 0.3),
    r"box_predictor.cls_score": (0, 1.5),
    r"box_predictor.bbox_pred|head.regression_head.module_list": (0, 1),
    r"mask_fcn_logits": (0, 2),
    r"head.classification_head.cls_logits": (-6, 1.3),
    r"head.classification_head.module_list": (0, 2),
    r"scores\.": (-2.5, 1.3),
    r"distances\.": (0, 2),
}


def block(inputs, outputs, size=3, stride=1, activation=nn.SiLU):
    return torchvision.ops.Conv2dNormActivation(inputs, outputs, size, stride, activation_layer=activation)


class UNet(nn.Module):
    """Each skip connection is concatenated as it is, so the sides must be multiples of 16."""

    def __init__(self, widths=(16, 32, 64, 128, 256)):
        super().__init__()

        def double(inputs, outputs):
            return nn.Sequential(
                block(inputs, outputs, activation=nn.ReLU), block(outputs, outputs, activation=nn.ReLU)
            )

        self.down = nn.ModuleList(map(double, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(double(2 * width, width) for width in widths[-2::-1])
        self.logits = nn.Conv2d(widths[0], CLASSES, 1)

    def forward(self, x):
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.logits(x)


class Pyramid(nn.Module):
    """torchvision's feature pyramid, on ResNet-18."""

    def __init__(self):
        super().__init__()
        self.body = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)

    def forward(self, x):
        return tuple(self.body(x).values())


class CrossStage(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.split, self.join = block(inputs, outputs, 1), block(3 * half, outputs, 1)
        self.bottleneck = nn.Sequential(block(half, half), block(half, half))

    def forward(self, x):
        a, b = self.split(x).chunk(2, 1)
        return self.join(torch.cat([a, b, b + self.bottleneck(b)], 1))


class Yolo(nn.Module):
    """An anchor-free YOLO with its decoding and NMS. The sides must be multiples of 32."""

    BINS, STRIDES = 16, (8, 16, 32)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, 16, stride=2), block(16, 32, stride=2), CrossStage(32, 32))
        self.stages = nn.ModuleList(
            nn.Sequential(block(width, 2 * width, stride=2), CrossStage(2 * width, 2 * width))
            for width in (32, 64, 128)
        )
        self.narrow, self.pooled = block(256, 128, 1), block(512, 256, 1)
        self.neck = nn.ModuleList(map(CrossStage, (384, 192, 192, 384), (128, 64, 128, 256)))
        self.shrink = nn.ModuleList(block(width, width, stride=2) for width in (64, 128))
        self.towers = nn.ModuleList(block(width, 64) for width in (64, 128, 256))
        self.distances = nn.ModuleList(nn.Conv2d(64, 4 * self.BINS, 1) for _ in self.STRIDES)
        self.scores = nn.ModuleList(nn.Conv2d(64, CLASSES, 1) for _ in self.STRIDES)

    def features(self, x):
        def doubled(x):
            return nn.functional.interpolate(x, scale_factor=2.0)

        fine = self.stages[0](self.stem(x - 0.45))
        middle = self.stages[1](fine)
        pools = [self.narrow(self.stages[2](middle))]
        pools += [nn.functional.max_pool2d(pools[0], size, 1, size // 2) for size in (5, 9, 13)]
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.neck[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.neck[1](torch.cat([doubled(middle), fine], 1))
        middle = self.neck[2](torch.cat([self.shrink[0](fine), middle], 1))
        return fine, middle, self.neck[3](torch.cat([self.shrink[1](middle), coarse], 1))

    def forward(self, x):
        boxes, scores = [], []
        for level, feature in enumerate(self.features(x)):
            feature = self.towers[level](feature)
            rows, columns = (torch.arange(extent, dtype=torch.float32) + 0.5 for extent in feature.shape[2:])
            centres = torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1]).view(2, -1)
            bins = self.distances[level](feature).view(4, self.BINS, -1).softmax(1)
            distances = (bins * torch.arange(self.BINS)[:, None]).sum(1) / 4
            boxes.append(torch.cat([centres - distances[:2], centres + distances[2:]]) * self.STRIDES[level])
            scores.append(self.scores[level](feature).view(CLASSES, -1).sigmoid())
        boxes, (scores, labels) = torch.cat(boxes, 1).T, torch.cat(scores, 1).max(0)
        likely = scores > 0.25
        boxes, scores, labels = boxes[likely], scores[likely], labels[likely]
        kept = torchvision.ops.nms(boxes + labels[:, None] * 4096, scores, 0.45)[:300]
        return boxes[kept], labels[kept], scores[kept]


class Detector(nn.Module):
    """One of torchvision's, which take a list of pictures and return a list of dictionaries."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        (found,) = self.model([image])
        return tuple(found[key] for key in sorted(found, key=DETECTIONS.index))


DETECTIONS = ["boxes", "labels", "scores", "masks"]
MODELS = {
    "faster_rcnn": lambda: Detector(detection.fasterrcnn_resnet50_fpn(**UNTRAINED, **RESIZED)),
    "mask_rcnn": lambda: Detector(detection.maskrcnn_resnet50_fpn(**UNTRAINED, **RESIZED, box_detections_per_img=20)),
    "retinanet": lambda: Detector(detection.retinanet_resnet50_fpn(**UNTRAINED, **RESIZED)),
    "ssd": lambda: Detector(detection.ssd300_vgg16(**UNTRAINED, image_mean=MEAN)),
    "unet": UNet,
    "fpn": Pyramid,
    "yolo": Yolo,
}


def calibrate(model, image):
    """Scales each layer, in the order that they run, for the deviation that its output has on `image`."""

    def scale(name, layer, inputs):
        hooks.pop(name).remove()
        (x,) = inputs
        mean, deviation = next((v for pattern, v in HEADS.items() if re.search(pattern, name)), (None, 1))
        nn.init.normal_(layer.weight)
        if layer.bias is not None:
            layer.bias.zero_()
        before = layer.forward(x).std()
        if mean is None:
            layer.weight *= (0.3 if name.endswith("conv3") else 1) / before
        else:
            # What all places have in common would else decide their scores, and outliers would tie at 1.
            common = x.transpose(0, 1).flatten(1).mean(1)
            weights = layer.weight.movedim(1, -1)
            weights -= (weights @ common)[..., None] * common / common.square().sum()
            layer.weight *= deviation / max(layer.forward(x).abs().max() / 4, before / 4)
        if layer.bias is not None:
            layer.bias.uniform_(-0.05, -0.01).add_(mean or 0)  # So that nothing of a grey picture passes a ReLU.
        if re.search("cls_score|classification_head.module_list", name):  # Class 0 is the background.
            layer.bias[::CLASSES] += 5 if "cls_score" in name else 7.5

    hooks = {
        name: layer.register_forward_pre_hook(lambda *arguments, name=name: scale(name, *arguments))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
    }
    model(image)


def export(name, exporter, path):
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    image = torch.from_numpy(picture(192, 256))
    if not isinstance(model, Detector):
        image = image[None]
    axes = {image.ndim - 2: "height", image.ndim - 1: "width"}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        calibrate(model, image)
        count = len(model(image))
        outputs = [f"map_{i}" for i in range(count)] if name in ("unet", "fpn") else DETECTIONS[:count]
        if exporter == "dynamo":
            options = {"dynamo": True, "dynamic_shapes": (axes,), "verbose": False}
        else:
            options = {"dynamo": False, "dynamic_axes": {"image": axes}, "opset_version": 17}
        torch.onnx.export(model, (image,), path, input_names=["image"], output_names=outputs, **options)
