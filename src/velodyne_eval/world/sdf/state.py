"""What a saved <state> leaves behind once `reset_world` has put every model back at its declared pose."""

import numpy as np

from velodyne_eval.world.sdf.markup import Node, quoted
from velodyne_eval.world.sdf.models import Model
from velodyne_eval.world.sdf.poses import pose_of

# A state is saved to six digits, and a body at rest jitters. A link that is no further off than this has not moved.
_ROUNDING = 2e-4


def apply_state(model: Model, state: Node, holds_canonical_link: bool = True) -> None:
    """Give a model its saved scale, and each link its saved place beside the others.

    Those two outlast the reset, which moves a model only as a whole.
    """
    model.scale = state.numbers("scale", [1, 1, 1])
    if (model.scale < 0).any():
        raise state.fault(f"its <scale> is {quoted(state.text('scale'))}, expected nothing below 0")
    _place_links(model, state, holds_canonical_link)
    inner_states = {inner.name: inner for inner in state.children("model")}
    for inner in model.nested:
        if inner.name in inner_states:
            inner_holds_it = holds_canonical_link and not model.links and inner is model.nested[0]
            apply_state(inner, inner_states[inner.name], inner_holds_it)


def _place_links(model: Model, state: Node, holds_canonical_link: bool) -> None:
    saved_poses = {link.name: pose_of(link) for link in state.children("link")}
    model_pose = pose_of(state)
    # Each saved pose is used up by the first link of its name.
    world_poses = [saved_poses.pop(link.name, model_pose @ link.pose) for link in model.links]
    if model.links and holds_canonical_link:  # The model goes where its canonical link is put.
        model_pose = world_poses[0] @ np.linalg.inv(model.links[0].pose)
    for link, world_pose in zip(model.links, world_poses):
        pose = np.linalg.inv(model_pose) @ world_pose
        if np.abs(pose - link.pose).max() > _ROUNDING:
            link.pose = pose
