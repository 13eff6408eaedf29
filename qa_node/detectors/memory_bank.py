"""PatchCore's memory bank of normal patches: how it is chosen, and how it is searched."""

import torch

_PROJECTED_FEATURES = 128
_QUERIES_AT_A_TIME = 2048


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


def nearest_by_torch(bank: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    """`nearest_distances` on any device."""
    return torch.cat([torch.cdist(part, bank).amin(dim=1) for part in queries.split(_QUERIES_AT_A_TIME)])


def nearest_by_faiss(bank: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    """`nearest_distances` on a CPU."""
    import faiss  # a GPU host needs no FAISS

    squared, _ = faiss.knn(queries.contiguous().numpy(), bank.numpy(), 1)
    return torch.from_numpy(squared[:, 0]).clamp(min=0).sqrt()


def nearest_distances(bank: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    """Returns the Euclidean distance from each row of `queries` to the nearest row of `bank`."""
    return nearest_by_torch(bank, queries) if bank.is_cuda else nearest_by_faiss(bank, queries)
