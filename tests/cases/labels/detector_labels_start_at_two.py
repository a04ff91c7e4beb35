# /// case
# title = "A detector has its background class, and its labels were shifted twice"
# kind = "lookalike"
# near = ["detector-lacks-background-class"]
# raises = "out of bounds"
# needs = ["torchvision"]
# ///

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.models.detection import FasterRCNN, rpn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

torch.manual_seed(0)
CLASSES = ["cat", "dog"]
boxes = torch.tensor([[2.0, 2, 12, 12]])
rows = [(torch.rand(3, 32, 32), {"boxes": boxes, "labels": torch.tensor([2 + index // 2])}) for index in range(4)]
loader = DataLoader(rows, batch_size=2, collate_fn=lambda batch: tuple(zip(*batch)))


def get_model(num_classes):
    backbone = nn.Conv2d(3, 4, 4, 4)
    backbone.out_channels = 4
    small = dict(min_size=32, max_size=32, rpn_post_nms_top_n_train=4, box_head=TwoMLPHead(4 * 49, 8))
    model = FasterRCNN(
        backbone, rpn_anchor_generator=rpn.AnchorGenerator(((8,),)), box_predictor=FastRCNNPredictor(8, 91), **small
    )
    in_features = model.roi_heads.box_predictor.cls_score.in_features
    model.roi_heads.box_predictor = FastRCNNPredictor(in_features, num_classes)
    return model


# %% setup
model = get_model(len(CLASSES) + 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

# %% train
for images, targets in loader:
    loss = sum(model(images, targets).values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% check
assert model.roi_heads.box_predictor.cls_score.out_features == 3 and loss.isfinite()
