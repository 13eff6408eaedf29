"""PatchCore's memory bank of normal patches: how it is chosen, and how it is searched."""

import torch

_PROJECTED_FEATURES = 128
_BANK_ROWS_AT_A_TIME = 2048


def coreset(points: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """Returns the indices of `count` rows of `points` that cover all of them well.

    This is greedy k-centre selection: each point is the farthest from those chosen before it. Distances are measured
    in a random projection, which is quicker.
    """
    if count >= len(points):
        return torch.arange(len(points), device=points.device)
    if points.shape[1] > _PROJECTED_FEATURES:
        points = points @ torch.randn(points.shape[1], _PROJECTED_FEATURES, generator=generator).to(points.device)
    points = points - points.mean(dim=0)
    squared_norms = points.square().sum(dim=1)
    chosen = torch.empty(count, dtype=torch.long, device=points.device)
    to_nearest_chosen = torch.full_like(squared_norms, torch.inf)
    latest = squared_norms.argmax()
    for index in range(count):
        chosen[index] = latest
        # |a - b|^2 = |a|^2 + |b|^2 - 2 a.b
        to_latest = torch.addmv(squared_norms + squared_norms[latest], points, points[latest], alpha=-2)
        torch.minimum(to_nearest_chosen, to_latest, out=to_nearest_chosen)
        latest = to_nearest_chosen.argmax()
    return chosen


def nearest_distances(bank: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    """Returns the Euclidean distance from each row of `queries` to the nearest row of `bank`.

    The search is exact. It does not use FAISS, which brings a second OpenMP library and so aborts the process on macOS.
    """
    smallest = torch.full((len(queries),), torch.inf, device=queries.device)
    for rows in bank.split(_BANK_ROWS_AT_A_TIME):
        # |row - query|^2 without |query|^2, which is the same for all rows.
        partial = torch.addmm(torch.linalg.vector_norm(rows, dim=1).square(), queries, rows.T, alpha=-2)
        torch.minimum(smallest, partial.amin(dim=1), out=smallest)
    return (smallest + queries.square().sum(dim=1)).clamp(min=0).sqrt()
