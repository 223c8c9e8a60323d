"""The four actors (loop, tool pool, task and broadcaster), and what only they use.

engine
└─ broadcaster ──▶ a log for each tree ──▶ subscribers
caller's scope
└─ run nursery
   └─ loop ◀── mailbox: outcomes, task results, steering, answers
      ├─ turn                                       while a request is owed
      ├─ tool pool ── one child task per call       started on first use
      └─ tasks ────── one actor per background call or subagent, each with an inbox
           └─ a subagent's task is its loop: this picture again, on the same log

    loop           loop.py, with its parts:
                     opening        takes a conversation up
                     turn           gets the next response, through `request`, `spend` and `watcher`
                     scribe         journals an entry, and tells those whom it concerns
                     desk           takes commands from senders who wait for a receipt
                     inbox          takes letters from the store
                     interruption   breaks a round off
    tool pool      pool.py. Each call is a `job`, and goes through `gate`, `limits` and `pipeline`.
    tasks          tasks.py and task_*.py. `children` runs a subagent's loop as a task's body.
    broadcaster    broadcaster.py and event_log.py

A `seat` is what one loop shares with the tasks under it, and a `tree` what all the loops of a run share.
"""
