"""Finding the simplex under which a cloud's rows are likeliest, as Dirichlet mixtures with noise.

A simplex gives each row K barycentric coordinates b, which are its shares if it lies inside. If the
noise has the deviation σ_k along b_k, then with h from `faces` a row has about the density

    Π_k σ_k^(α_k − 1) h(α_k, b_k/σ_k)  ÷  [volume · τ^(α₀ − 1) h(α₀, 1/τ)],

where α₀ = Σ α_k and τ² = Σ σ_k². The volume shrinks the simplex, and the rows near a face hold it.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.linalg import helmert, orthogonal_procrustes

from fairaa_dask.solvers.enclosing.cloud import Cloud
from fairaa_dask.solvers.enclosing.faces import LOG_ALPHA_RANGE, log_density, tabulated

_BLURS = 0.3, 0.1
"""The first descents add this much noise, in the rows' deviations, which smooths local minima."""
_ROUGH, _FINE = 1e-5, 1e-6
"""The gains in a row's mean log-likelihood at which a blurred descent and the last one stop."""
_STEPS = 300
_STEP_UNIT = 0.2
"""The simplex moves in units that give it about the curvature of log α, which saves steps."""
_DECISIVE = 0.02
"""The noise is taken from outside the plane, unless another level gains this much for each row.
The sharpness of the faces is a poorer guide, since empty corners mislead it."""
_UNSEEN = 0.005
"""Less noise than this, in the rows' deviations, may mean that no column is left to show it."""
_LEVEL_RANGE = 0.0, np.log(1e4)
_NOISE_REACH = 3.0
"""A share counts as at most 1 and so many deviations. Otherwise, with a large α, the rows far
outside a collapsed simplex would gain more on one side than they lose on the other."""
_SPARE_VARIANCE, _NARROWNESS_COST = 0.03, 100.0
"""A share with the mean m has a variance of at most m(1 − m). Noise may add so much, and more is
penalised, since the density above does not hold for a simplex that is narrow beside its rows."""
_LIMIT_SLACK = 1e-2
"""As a share of a column's deviation. Stiffer limits would slow the descent."""


@dataclass(frozen=True, eq=False)
class Simplex:
    """A model of a cloud, with the mean log-likelihood of its rows."""

    vertices: np.ndarray
    """In the cloud's coordinates, of shape (K, r)."""
    log_alpha: np.ndarray
    """The logarithms of the Dirichlet parameters, of shape (K,)."""
    log_level: float = 0.0
    """That of the factor on the deviation of the cloud's noise."""
    likelihood: float = -np.inf
    """It lacks a constant, without which a Gaussian model of the cloud has −r/2."""

    @property
    def faces(self) -> np.ndarray:
        """The matrix, (K, r + 1), that turns a point's coordinates and a 1 into its b."""
        return np.linalg.inv(np.column_stack([self.vertices, np.ones(len(self.vertices))])).T

    def shares(self, Y: np.ndarray) -> np.ndarray:
        """The barycentric coordinates, (K, rows), of the points Y, (rows, r)."""
        return np.asarray(self.faces[:, :-1] @ Y.T + self.faces[:, -1:])


def likeliest_simplex(cloud: Cloud, start: np.ndarray) -> Simplex:
    """Descend from a simplex that is turned as the points `start`, (K, r), are."""
    K = len(start)
    regular = helmert(K).T * np.sqrt(K * (K + 1))  # even mixtures of it have unit covariance
    turned = regular @ orthogonal_procrustes(regular, start)[0]
    # With its corners cut off, a triangle looks much like its mirror image.
    tries = [_descend(cloud, Simplex(x, np.zeros(K)), _BLURS[0]) for x in (turned, -turned)]
    best = max(tries, key=lambda each: each.likelihood)
    return sharpened(cloud, _descend(cloud, best, _BLURS[1]))


def sharpened(cloud: Cloud, blurred: Simplex) -> Simplex:
    """Descend from a simplex that is nearly right, with the cloud's own noise, and find α too."""
    noise = np.sqrt(cloud.noise.diagonal().max())
    level = np.log(max(1.0, _BLURS[1] / noise))
    fitted = _descend(cloud, replace(blurred, log_level=level), fits_level=True)
    if noise < _UNSEEN:
        return fitted
    measured = _descend(cloud, blurred)
    return fitted if fitted.likelihood > measured.likelihood + _DECISIVE else measured


def _descend(
    cloud: Cloud, start: Simplex, blur: float = 0.0, *, fits_level: bool = False
) -> Simplex:
    """Raise the likelihood from `start`. With a `blur` added to the noise, α stays as it is."""
    loss, K = _Loss(cloud, start, blur), len(start.vertices)
    bounds: list[tuple[float, float]] = [(-np.inf, np.inf)] * K * K
    bounds += [(each, each) if blur else LOG_ALPHA_RANGE for each in start.log_alpha]
    bounds += [_LEVEL_RANGE if fits_level else (start.log_level, start.log_level)]
    options = {"ftol": _ROUGH if blur else _FINE, "maxiter": _STEPS, "maxcor": 20}
    first = np.r_[np.zeros(K * K), start.log_alpha, start.log_level]
    found = scipy.optimize.minimize(
        loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    T, log_alpha, log_level = loss.parts(found.x)
    likelihood = np.linalg.slogdet(start.faces)[1] - found.fun
    return Simplex(np.linalg.solve(T.T, start.vertices), log_alpha, log_level, likelihood)


class _Loss:
    """The negative mean log-likelihood of a simplex whose b is T times that of `start`.

    A vertex beyond a column's limit pays what the plane would lose by tilting to meet the limit.
    """

    def __init__(self, cloud: Cloud, start: Simplex, blur: float) -> None:
        self._cloud, self._vertices, self._K = cloud, start.vertices, len(start.vertices)
        self._faces, self._B, normals = start.faces, start.shares(cloud.Y), start.faces[:, :-1]
        self._noise = normals @ (cloud.noise + blur**2 * np.eye(self._K - 1)) @ normals.T
        slack = max(blur, _LIMIT_SLACK) ** 2 * np.square(cloud.axes).sum(axis=0)
        leverages = 1 + np.square(start.vertices).sum(axis=1)
        self._stiffness = 1 / np.outer(leverages, cloud.column_noise + slack)

    def parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """T, (K, K), whose columns add up to 1, log α, (K,), and the noise's log level."""
        move = _STEP_UNIT * x[: self._K**2].reshape(self._K, self._K)
        return np.eye(self._K) + move - move.mean(axis=0), x[self._K**2 : -1], float(x[-1])

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, less a constant, and its gradient in x."""
        (T, log_alpha, log_level), cloud = self.parts(x), self._cloud
        alpha, inverse = np.exp(log_alpha), np.linalg.inv(T).T
        spread = np.exp(2 * log_level) * T @ self._noise
        variances = np.vecdot(spread, T)
        sigma, tau, total = np.sqrt(variances), np.sqrt(variances.sum()), alpha.sum()
        t = T / sigma[:, None] @ self._B
        beyond = t > (most := 1 / sigma[:, None] + _NOISE_REACH)
        h, h_t, h_log_alpha = tabulated(log_alpha, np.minimum(t, most))
        whole, whole_t, whole_alpha = log_density(total, 1 / tau)
        vertices = inverse @ self._vertices
        A = cloud.points(vertices)
        excess, faces = A - A.clip(*cloud.limits), T @ self._faces
        narrowness = np.maximum(np.vecdot(faces, faces) - faces[:, -1] - _SPARE_VARIANCE, 0.0)

        value = np.linalg.slogdet(T)[1] + (h @ cloud.w).sum() + (alpha - 1) @ np.log(sigma)
        value -= whole + (total - 1) * np.log(tau) + np.vdot(self._stiffness, excess**2) / 2
        value -= _NARROWNESS_COST * narrowness @ narrowness / 2
        h_t *= cloud.w
        by_log_sigma = alpha - 1 - np.vecdot(h_t, np.where(beyond, 1 / sigma[:, None], t))
        by_log_sigma += (whole_t / tau - total + 1) * variances / tau**2
        h_t[beyond] = 0.0
        by_T = h_t @ self._B.T / sigma[:, None] + (by_log_sigma / variances)[:, None] * spread
        by_T += inverse + vertices @ (cloud.axes @ (self._stiffness * excess).T) @ inverse
        by_T -= (
            _NARROWNESS_COST
            * narrowness[:, None]
            * (2 * faces @ self._faces.T - self._faces[:, -1])
        )
        by_move = _STEP_UNIT * (by_T - by_T.mean(axis=0))
        by_log_alpha = h_log_alpha @ cloud.w + alpha * (np.log(sigma / tau) - whole_alpha)
        return -float(value), -np.r_[by_move.ravel(), by_log_alpha, by_log_sigma.sum()]
