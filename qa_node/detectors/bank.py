"""A memory bank of normal patches: its selection and its search."""

import torch

_PROJECTED = 128


def coreset(points: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """Indices of `count` points, each the farthest from those before it, judged in a random projection."""
    if count >= len(points):
        return torch.arange(len(points), device=points.device)
    if points.shape[1] > _PROJECTED:
        points = points @ torch.randn(points.shape[1], _PROJECTED, generator=generator).to(points.device)
    points = points - points.mean(dim=0)
    norms = points.square().sum(dim=1)
    chosen = torch.empty(count, dtype=torch.long, device=points.device)
    nearest = torch.full_like(norms, torch.inf)
    latest = norms.argmax()
    for i in range(count):
        chosen[i] = latest
        torch.minimum(nearest, torch.addmv(norms + norms[latest], points, points[latest], alpha=-2), out=nearest)
        latest = nearest.argmax()
    return chosen


def nearest_by_torch(bank: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    return torch.cat([torch.cdist(part, bank).amin(dim=1) for part in queries.split(2048)])


def nearest_by_faiss(bank: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    import faiss  # a GPU host needs no FAISS

    squared, _ = faiss.knn(queries.contiguous().numpy(), bank.numpy(), 1)
    return torch.from_numpy(squared[:, 0]).clamp(min=0).sqrt()


def nearest(bank: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    """Each query's Euclidean distance to the closest vector of the bank."""
    return (nearest_by_torch if bank.is_cuda else nearest_by_faiss)(bank, queries)
