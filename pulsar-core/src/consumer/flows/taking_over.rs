//! Follows a Failover broker's choice of the active consumer.

use crate::Notice;
use crate::consumer::Consumer;
use crate::consumer::takeover::Takeover;
use crate::context::{Context, Timer};
use crate::ids::Slot;

impl Consumer {
    pub(super) fn handle_role(&mut self, cx: &mut Context, slot: Slot, is_active: bool) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.standby = !is_active;
        let topic = partition.topic().clone();
        cx.events
            .notice(self.id, if is_active { Notice::Active { topic } } else { Notice::Standby { topic } });
        if is_active {
            let takeover = partition.takeover.insert(Takeover::new(cx.now(), partition.takeover));
            cx.wake_by(self.id, Timer::Takeover(slot), takeover.next_check());
            self.expect_replay(cx, slot);
        } else {
            // The rest of each message goes to another consumer, so it must not expire here.
            let lowest = partition.assembler.lowest();
            partition.cursor.last_arrival =
                partition.cursor.last_arrival.map(|last| lowest.unwrap_or(last).min(last));
            partition.assembler.clear(&mut self.chunk_memory, None);
            partition.end.forget_taken();
        }
    }

    pub(in crate::consumer) fn check_takeover(&mut self, cx: &mut Context, slot: Slot) {
        let is_open = self.is_open();
        let Some(partition) = self.partitions.get_mut(slot).filter(|_| is_open) else { return };
        let Some(takeover) = &mut partition.takeover else { return };
        let credit = self.window.credit(slot);
        let reminder = takeover.check(cx.now(), credit.last_grant, cx.net.round_trip);
        cx.wake_by(self.id, Timer::Takeover(slot), takeover.next_check());
        // Without credit, the next grant will do. A pause does not count: resuming grants only what is missing.
        if let Some(channel) = partition.link.channel().filter(|_| reminder.permit && credit.balance > 0) {
            self.window.adjust(slot, 1, cx.now());
            cx.net.add_permits(channel, 1);
        }
        if reminder.rewind {
            self.request_redelivery(cx, slot, &[]);
        }
    }
}
