"""Two replicas change the same trees and the same sandbox at once."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor


def test_racing_replicas_give_each_turn_one_notice_and_each_message_one_fate(start_server, postgres_url):
    replicas = [start_server({"limits": {"running": 3}}, {"SANDBOXD_DATABASE_URL": postgres_url}) for _ in range(2)]
    server = replicas[0]
    box = server.post("/sandboxes")["id"]
    roots = [server.spawn(provider="external") for _ in range(2)]
    children = [server.spawn(parent_id=root["id"], sandbox_id=box) for root in roots for _ in range(4)]

    def meddle(seed):
        chance = random.Random(seed)
        for _ in range(12):
            replica, child = chance.choice(replicas), chance.choice(children)
            if chance.random() < 0.25:
                replica.stop(child)
            else:
                replica.tell(child, "echo said")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(meddle, range(8)))

    for child in children:
        server.wait(child)
    notices = Counter((n["child_id"], n["child_turn"]) for root in roots for n in server.events(root, "notice"))
    turns = Counter()
    for child in children:
        events = server.events(child)
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        turns.update((child["id"], event["turn"]) for event in events if event["type"] == "turn.settled")
        accepted = [event["message_id"] for event in events if event["type"] == "message"]
        fates = [event["message_id"] for event in events if event["type"].startswith("message.")]
        assert sorted(accepted) == sorted(fates)
    assert notices == turns and set(turns.values()) == {1}
    assert sum(server.thread(root)["unread"] for root in roots) == len(turns)
