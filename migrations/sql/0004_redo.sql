-- When `--redo` last started each step over: JSON, from a step's name to milliseconds from 1970.
ALTER TABLE partwise_run ADD COLUMN redone TEXT NOT NULL DEFAULT '{}';
