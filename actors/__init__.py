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
"""
