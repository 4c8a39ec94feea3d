"""Builds and signs webhook deliveries."""

import hmac
import itertools
import json
from uuid import uuid4

from tests.harness import create_unique_name, wait_until

SECRET = "a-made-up-webhook-secret"
BOT = {"login": "agent-swarm-bot", "type": "User"}
MEMBER = {"login": "member", "type": "User"}
OUTSIDER = {"login": "outsider", "type": "User"}
MERGE_COMMIT = "f" * 40
_ids = itertools.count(3_000_000_000)


def post_delivery(server, event_type, content, *, delivery_id=None, secret=SECRET, content_type="application/json"):
    headers = {
        "Content-Type": content_type,
        "X-GitHub-Event": event_type,
        "X-GitHub-Delivery": delivery_id or str(uuid4()),
        "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), content, 'sha256').hex()}",
    }
    return server.http.post(f"{server.url}/api/github/webhook", content=content, headers=headers)


def build_content(body, user=MEMBER, **fields):
    """Returns the fields that issues, comments and reviews share."""
    content_id = next(_ids)
    return {
        "id": content_id,
        "node_id": f"node-{content_id}",
        "html_url": f"https://github.example/{content_id}",
        "body": body,
        "user": user,
        "author_association": "MEMBER" if user == MEMBER else "NONE",
        **fields,
    }


class Item:
    """An issue or a pull request, by default in a repository of its own."""

    def __init__(self, server, kind="issue", *, body="It crashes.", user=MEMBER, repo=None, number=7):
        self.server, self.kind, self.number = server, kind, number
        self.repo = repo or f"owner/{create_unique_name('repo')}"
        self.fields = build_content(body, user, number=number, title="Fix the parser")

    def build_payload(self, action, sender=MEMBER, **fields):
        repository = {"full_name": self.repo}
        return {"action": action, "sender": sender, "repository": repository, self.kind: self.fields, **fields}

    def send_event(self, action, event_type=None, *, delivery_id=None, **fields):
        event_type = event_type or {"issue": "issues"}.get(self.kind, self.kind)
        content = json.dumps(self.build_payload(action, **fields)).encode()
        response = post_delivery(self.server, event_type, content, delivery_id=delivery_id)
        assert response.status_code == 200, response.text
        return response.json()

    def send_comment(self, body, user=MEMBER, **fields):
        return self.send_event("created", "issue_comment", sender=user, comment=build_content(body, user), **fields)

    def send_review(self, review):
        return self.send_event("submitted", "pull_request_review", sender=review["user"], review=review)

    def send_merge(self, branch, head_commit, base="main"):
        fields = {"merged": True, "merge_commit_sha": MERGE_COMMIT, "base": {"ref": base}}
        self.send_event("closed", pull_request=self.fields | fields | {"head": {"ref": branch, "sha": head_commit}})

    def get_path(self, collection="issues", suffix="comments"):
        return f"/repos/{self.repo}/{collection}/{self.number}/{suffix}".lower()

    def wait_for_comments(self, count, collection="issues"):
        """Returns the texts of the server's comments, without their markers."""

        def list_texts():
            comments = self.server.github.collections[self.get_path(collection)]
            texts = [comment["body"].partition("\n")[2] for comment in comments if comment["body"].startswith("<!--")]
            return len(texts) >= count and texts

        return wait_until(list_texts)


def get_task(server, task_id):
    return server.operator.request_json("GET", f"/api/tasks/{task_id}")


def finish_task(agent, task_id, status="completed", **fields):
    agent.call_tool("store-progress", taskId=task_id, status=status, **fields)
