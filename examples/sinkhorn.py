"""Sinkhorn's iteration carries a disc of points to a star, as cheaply as it can.

The plan is diag(f) K diag(g), for a Gaussian kernel K between the two clouds. K is never stored: each product with it
is one kernel. g is state, so each run goes on from where the last one stopped.
"""

import numpy as np

import atlas
from atlas import library, ops
from drawing import Array, Drawing, parse_arguments

POINTS, BANDWIDTH = 1500, 0.03
STEPS_IN_A_RUN, MAX_RUNS, TOLERANCE = 10, 100, 0.01


def build() -> atlas.GraphBuilder:
    graph = atlas.GraphBuilder()
    x, y = graph.input("x", (POINTS, 2)), graph.input("y", (POINTS, 2))
    kept = g = graph.state("g", initial=np.ones((POINTS, 1), np.float32))
    for _ in range(STEPS_IN_A_RUN):  # Each point has a mass of 1.
        f = 1 / library.direct_operator(x, g, y, bandwidth=BANDWIDTH)
        g = 1 / library.direct_operator(y, f, x, bandwidth=BANDWIDTH)
    graph.update(kept, g)

    sums = library.direct_operator(x, ops.concatenate([g * y, g], axis=1), y, bandwidth=BANDWIDTH)
    graph.output("destinations", sums[:, :2] / sums[:, 2:])
    graph.output("misplaced", abs(f * sums[:, 2:] - 1).mean())
    return graph


def clouds() -> tuple[Array, Array]:
    candidates = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 20 * POINTS, 2)).astype(np.float32)
    radii, angles = np.linalg.norm(candidates, axis=-1), np.arctan2(candidates[..., 0], -candidates[..., 1])
    from_tip = np.abs((angles[1] + np.pi / 5) % (2 * np.pi / 5) - np.pi / 5)
    in_disc = radii[0] < 0.3
    in_star = radii[1] * np.sin(from_tip + np.pi / 10) < 0.48 * np.sin(np.pi / 10)
    return candidates[0, in_disc][:POINTS], candidates[1, in_star][:POINTS]


def draw(x: Array, destinations: Array, y: Array) -> Drawing:
    drawing, side = Drawing(1100, 240), 220
    colours = [f"hsl({degrees % 360:.0f},80%,45%)" for degrees in np.degrees(np.arctan2(*x.T))]
    for panel, (label, share) in enumerate({"source": 0, "1/3": 1 / 3, "2/3": 2 / 3, "carried": 1}.items()):
        drawing.dots((x + share * (destinations - x) + (panel + 0.5, 0.5)) * side, colours)
        drawing.text((panel + 0.5) * side, side + 8, label)
    drawing.dots((y + np.array([4.5, 0.5])) * side, ["#555"] * len(y))
    drawing.text(4.5 * side, side + 8, "target")
    return drawing


def main() -> None:
    arguments = parse_arguments(__doc__, "sinkhorn.svg")
    x, y = clouds()
    session = atlas.Session(build(), arguments.device, precision="fp32")
    print(f"running on {session.device}")
    for run in range(1, MAX_RUNS + 1):
        destinations, misplaced = session.run(None, {"x": x, "y": y})
        print(f"after {run * STEPS_IN_A_RUN:3} steps, {misplaced:.2%} of the mass is misplaced")
        if misplaced < TOLERANCE:
            break
    draw(x, destinations, y).save(arguments.output)


if __name__ == "__main__":
    main()
