//! What can go wrong.

use partwise_base::words;

words! {
    pub enum Fault {
        Kill = "process killed",
        Freeze = "process frozen",
        Terminate = "process told to stop",
        LostMessage = "message lost",
        RepeatedMessage = "message repeated",
        /// Later ones overtake it.
        DelayedMessage = "message delayed",
        BrokerOutage = "broker down",
        LostCall = "call lost",
        LostReply = "reply lost",
        /// One task waits, while the rest of its process goes on.
        SlowReply = "reply delayed",
        StalledCommit = "commit stalled",
        /// It lands after its caller has given up.
        LateCommit = "commit landed late",
        DatabaseOutage = "database down",
        StoreGoesBack = "store went back",
        TargetGoesBack = "target went back",
        ClockStep = "clock stepped",
        StorageError = "storage failed",
        FailedPost = "notification failed",
        Pause = "operator paused",
        Cancel = "operator cancelled",
        Resume = "operator resumed",
        Replay = "operator replayed",
        Prune = "operator pruned",
    }
}
