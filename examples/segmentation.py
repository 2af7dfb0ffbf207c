"""A small U-Net on synthetic pictures of red and blue boxes, with masks from an oracle."""

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from torch import Tensor, nn

from al_lightning import ActiveDataModule, MaxiMinSelection

CLASSES, SIDE = ["ground", "red", "blue"], 16


class UNet(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.middle = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU(), nn.Upsample(SIDE))
        self.head = nn.Conv2d(16, len(CLASSES), 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.down(images)
        return self.head(torch.cat([fine, self.middle(fine)], dim=1))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, masks = batch
        return nn.functional.cross_entropy(self(images), masks, ignore_index=255)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.03)


seed_everything(0)
masks = torch.zeros(200, SIDE, SIDE, dtype=torch.long)
for mask, (top, left) in zip(masks, torch.randint(SIDE - 6, (len(masks), 2)), strict=True):
    mask[top : top + 6, left : left + 6] = 1 if torch.rand(()) < 0.8 else 2
colours = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 0, 1]])
images = colours[masks].movedim(3, 1) + 0.3 * torch.randn(len(masks), 3, SIDE, SIDE)

data = ActiveDataModule(
    list(images),
    task="segmentation",
    classes=CLASSES,
    oracle=lambda indices: masks[indices],  # stands in for people
)
selection = MaxiMinSelection(budget=42, query_size=6, audit=30)
Trainer(max_epochs=40, devices=1, callbacks=[selection]).fit(UNet(), datamodule=data)
