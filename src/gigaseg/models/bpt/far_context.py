"""Far context: merged tokens of a coarse view, which the deepest level looks at. Not in the paper.

The view is cut into regions as wide as the context reaches, and each is merged on its own. A tile
looks at the 3x3 regions around it, with weights that fall to zero inside them. So what it learns
depends on where it lies in the image, and not on the block that holds it.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.core.settings import CONTEXT_REGION, BPTSettings
from gigaseg.models.bpt.patch_merging import merge_layer
from gigaseg.models.bpt.pvt_block import MASKED
from gigaseg.models.bpt.tokens import Tiling, Tokens
from gigaseg.models.segmenter import Context

CELLS = 8
"""Along a region's side."""
WIDTH, KEEP = 48, 0.25
GAIN = 4
"""Each shortcut on the way out halves the update. A faint one takes far longer to learn."""
STRONGEST_CUE = 5.0
"""The sum of fourth powers over a region then fits half precision."""
RADII = (1.0, 1.0, 0.4, 0.18)
"""How far each head looks, in regions. Its weights fade over the last quarter."""


class CoarseTokens(nn.Module):
    """A few small layers on each cell's mean, lowest and highest values.

    The encoder would cost more on a crop's view than on the crop.
    """

    def __init__(self, settings: BPTSettings, bands: int) -> None:
        super().__init__()
        self.tiling = Tiling(CELLS)
        self.cells = nn.Conv2d(3 * bands, WIDTH, 1)
        self.neighbours = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.cues = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.merge = merge_layer(settings, WIDTH, KEEP)

    def forward(self, images: Tensor, valid: Tensor) -> tuple[Tokens, Tensor]:
        """Return each region's merged tokens, row by row, and the strongest cues in each token."""
        shown = _per_cell(valid.to(images.dtype), torch.amax)
        summary = torch.cat(
            [_per_cell(images, how) for how in (torch.mean, torch.amin, torch.amax)], 1
        )
        cells = self.tiling.cut(F.relu(self.cells(summary)) * shown)
        cells = cells + self.tiling.from_squares(self.neighbours(self.tiling.to_squares(cells)))
        features, members = self.merge(self.norm(cells), self.tiling.cut(shown)[..., 0] > 0)
        owners = members.to(images.dtype)
        strengths = self.cues(cells).relu().clamp(max=STRONGEST_CUE).square().square()
        # A lone landmark is no density peak, so merging would drown it. A high norm keeps it.
        cues = (owners.transpose(-1, -2) @ strengths + 1e-6).sqrt().sqrt()
        return Tokens(features, owners), cues

    def token_map(self, images: Tensor, valid: Tensor) -> Tensor:
        rows, columns = (side * CELLS // CONTEXT_REGION for side in images.shape[2:])
        return self.tiling.token_map(self(images, valid)[0], rows, columns)


def _per_cell(maps: Tensor, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    side = CONTEXT_REGION // CELLS
    return reduce(reduce(maps.unflatten(2, (-1, side)), 3).unflatten(3, (-1, side)), 4)


class FarContext(nn.Module):
    radii: Tensor
    around: Tensor
    centres: Tensor

    def __init__(self, settings: BPTSettings, bands: int) -> None:
        super().__init__()
        self.tile = settings.reach_pixels
        self.coarse = CoarseTokens(settings, bands)
        self.norm = nn.LayerNorm(settings.width)
        # Each head also asks for a direction, and is told where its answer lies.
        self.query = nn.Linear(settings.width, WIDTH + 2 * len(RADII))
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.hidden = nn.Linear(2 * WIDTH + 2 * len(RADII), settings.width)
        self.output = nn.Linear(settings.width, settings.width)

        order, steps = self.coarse.tiling.z_order, torch.arange(-1, 2)
        centres = (torch.stack([order // CELLS, order % CELLS], dim=1) + 0.5) / CELLS
        self.register_buffer("radii", torch.tensor(RADII), persistent=False)
        self.register_buffer("around", torch.cartesian_prod(steps, steps), persistent=False)
        self.register_buffer("centres", centres, persistent=False)

    def forward(self, tokens: Tokens, context: Context, height: int, width: int) -> Tokens:
        """`tokens` are those of images of `height` x `width` pixels."""
        coarse, cues = self.coarse(context.images, context.valid)
        regions, offsets = self._around_tiles(context, height, width)
        tiles = regions.shape[0] // 9
        closeness = (4 - 4 * offsets.square().sum(2, keepdim=True).sqrt() / self.radii).clamp(0, 1)
        weighed = torch.cat([closeness, closeness[..., :1] * offsets], dim=2)
        sums = (coarse.owners.index_select(0, regions).transpose(-1, -2) @ weighed).reshape(
            tiles, -1, len(RADII) + 2
        )
        area, places = sums[..., :-2], sums[..., -2:] / sums[..., :1].clamp(min=1e-3)

        seen = self.key_value(coarse.features).index_select(0, regions)
        keys, values = seen.reshape(tiles, -1, 2 * WIDTH).chunk(2, dim=2)
        cues = cues.index_select(0, regions).reshape(tiles, -1, WIDTH)
        own = self.norm(tokens.features).reshape(tiles, -1, tokens.features.shape[2])
        answers = self._attend(self.query(own), keys, values, area, places)
        present = (cues * area[..., :1].clamp(max=1)).amax(1, keepdim=True)
        found = torch.cat([answers, present.expand(-1, own.shape[1], -1)], dim=2)
        update = self.output(F.gelu(self.hidden(found))) * area[..., :1].sum(1, keepdim=True).clamp(
            max=1
        )
        return tokens.having(tokens.features + GAIN * update.reshape(tokens.features.shape))

    def _around_tiles(self, context: Context, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Return each tile's nine regions, and their cells' offsets (tiles * 9, cells, 2)."""
        device = context.corner.device
        batch, _, rows, columns = context.images.shape
        counts, middles, homes = (rows // CONTEXT_REGION, columns // CONTEXT_REGION), [], []
        for axis, side in enumerate((height, width)):
            pixels = (
                torch.arange((side + self.tile - 1) // self.tile, device=device) + 0.5
            ) * self.tile
            along = context.corner[:, axis, None] + pixels * context.step[:, axis, None]
            middle = along.unsqueeze(2 - axis) / CONTEXT_REGION
            middles.append(middle)
            homes.append(middle.floor().clamp(1, counts[axis] - 2))
        middle, home = (
            torch.stack(torch.broadcast_tensors(*pair), dim=3)[..., None, :]
            for pair in (middles, homes)
        )
        near = home.long() + self.around
        image = torch.arange(batch, device=device)[:, None, None, None]
        regions = (image * counts[0] + near[..., 0]) * counts[1] + near[..., 1]
        return regions.flatten(), (near - middle).reshape(-1, 1, 2) + self.centres

    def _attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, area: Tensor, places: Tensor
    ) -> Tensor:
        queries, keys, values = (
            part.unflatten(2, (len(RADII), -1)).transpose(1, 2) for part in (queries, keys, values)
        )
        places, area = places[:, None], area.transpose(-1, -2)[:, :, None]
        scores = queries[..., :-2] @ keys.transpose(-1, -2) * keys.shape[3] ** -0.5 + queries[
            ..., -2:
        ] @ places.transpose(-1, -2)
        # By the root of its area, so that flat ground does not outvote all else.
        scores = scores + torch.where(area > 0, area.clamp(min=1e-6).log() / 2, MASKED)
        # One more key, with no value, stands for a head that sees nothing.
        weights = F.pad(scores, (0, 1), value=-2.0).softmax(3)[..., :-1]
        return torch.cat([weights @ values, weights @ places], dim=3).transpose(1, 2).flatten(2)
