"""The quick similarity by which a search shortlists, and by which the patches encoder learns."""

from torch import Tensor, nn


class BestMatches(nn.Module):
    def forward(self, a: Tensor, a_weights: Tensor, b: Tensor, b_weights: Tensor) -> Tensor:
        """(n, m): the weighted mean of each patch's best cosine in the other image, both ways.

        `a` is (n, P, D) and `b` is (m, P, D), with weights (n, P) and (m, P).
        """
        (n, patches, width), m = a.shape, b.shape[0]
        cosines = (a.reshape(-1, width) @ b.reshape(-1, width).T).reshape(n, patches, m, patches)
        from_a = (cosines.amax(3) * a_weights[..., None]).sum(1)
        from_b = (cosines.amax(1) * b_weights).sum(2)
        return (from_a + from_b) / 2
