"""A runner that executes the plan on stdin with LangGraph. Nodes only sleep: no git, checks, review or checkpoints."""

import asyncio
import json
import sys
import time
from typing import TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict, total=False):
    unused: int


async def measure_plan(steps, durations_by_step, seat_count):
    """Run `steps` on `seat_count` seats, and print the elapsed seconds."""
    graph = StateGraph(State)
    seat_semaphore = asyncio.Semaphore(seat_count)
    finished_step_ids = []

    def create_node(step_id):
        async def run_step(_state):
            async with seat_semaphore:
                await asyncio.sleep(durations_by_step[step_id])
            finished_step_ids.append(step_id)

        return run_step

    # Nodes of one superstep start in the order of their names, so the longest estimates get the lowest names.
    ranked_steps = sorted(steps, key=lambda step: -step["estimated_tokens"])
    node_names = {step["step_id"]: f"n{rank:05}" for rank, step in enumerate(ranked_steps)}
    for step_id, node_name in node_names.items():
        graph.add_node(node_name, create_node(step_id))
    for step in steps:
        source_nodes = [node_names[dependency] for dependency in step["dependencies"]]
        graph.add_edge(source_nodes or START, node_names[step["step_id"]])
    compiled_graph = graph.compile()
    start_time = time.monotonic()
    await compiled_graph.ainvoke({}, {"recursion_limit": len(steps) + 1})
    assert sorted(finished_step_ids) == sorted(node_names)
    print(time.monotonic() - start_time)


asyncio.run(measure_plan(**json.load(sys.stdin)))
