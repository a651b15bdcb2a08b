//! Transactions, as an application holds them.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Producer;
use super::sender::{Order, TransactionOrder};
use crate::answer::Answer;
use crate::error::{Error, ErrorKind};
use crate::threads::block_on;
use crate::{GroupMetadata, PartitionOffset};

/// An open transaction. It has all of [`Producer`]'s ways to send, and readers with
/// `read_committed` see its records and offsets all together, or never.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use kafjet::{Producer, ProducerConfig, Record};
///
/// let producer = Producer::new(ProducerConfig::new("localhost:9092").transactional_id("billing-1"))?;
/// let transaction = producer.begin_transaction().await?;
/// transaction.send(Record::to("debits").value("...")).await?;
/// transaction.send(Record::to("credits").value("...")).await?;
/// transaction.commit().await?;
/// # Ok(())
/// # }
/// ```
///
/// # Drop
/// A transaction that is dropped before [`commit`](Self::commit) is called is aborted.
#[derive(Debug)]
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction {
    producer: Producer,
    /// `None` once it has been told to end.
    id: Option<u64>,
}

impl Producer {
    /// Whether it has a `transactional.id`, and so sends only inside a [`Transaction`].
    pub fn is_transactional(&self) -> bool {
        self.shared.settings.transactional_id.is_some()
    }

    /// Begins a transaction, once the one before has ended. The first call fences any other
    /// producer with the same `transactional.id`, and aborts what that one left open.
    ///
    /// # Errors
    /// If there is no `transactional.id`, if the producer has been fenced, or with the cause if
    /// it can't begin within the larger of `max.block.ms` and `request.timeout.ms`.
    ///
    /// # Cancel safety
    /// If the future is dropped, no transaction is left open.
    pub async fn begin_transaction(&self) -> Result<Transaction, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if self.may_send {
            let advice = "transactions need a transactional.id, and can't be nested";
            return Err(Error::new(ErrorKind::Misuse, advice));
        }
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let mut transaction = Transaction {
            producer: self.clone(),
            id: Some(id),
        };
        transaction.producer.may_send = true;
        self.order(|answer| TransactionOrder::Begin { id, answer })
            .await?;
        Ok(transaction)
    }

    /// [`begin_transaction`](Self::begin_transaction) for plain threads.
    ///
    /// # Errors
    /// As [`begin_transaction`](Self::begin_transaction).
    pub fn begin_transaction_blocking(&self) -> Result<Transaction, Error> {
        block_on(self.begin_transaction())
    }

    /// The result of the last [`commit`](Transaction::commit), again. If that is still going on,
    /// this waits for it as `commit` does. It is the way on from [`ErrorKind::CommitUnknown`], and
    /// from a commit whose future was dropped.
    ///
    /// # Errors
    /// As [`commit`](Transaction::commit), or [`ErrorKind::Misuse`] if there has been none.
    pub async fn last_commit(&self) -> Result<(), Error> {
        let id = self.shared.committing.load(Relaxed);
        let asked = self.order(TransactionOrder::LastCommit).await;
        self.shared.ledger.commit_seen(id);
        // The Sender may have ended since, and it leaves the result behind if it got that commit.
        match self.shared.last_commit.get() {
            Some((ended, result)) if *ended == id => result.clone(),
            _ => asked,
        }
    }

    /// [`last_commit`](Self::last_commit) for plain threads.
    ///
    /// # Errors
    /// As [`last_commit`](Self::last_commit).
    pub fn last_commit_blocking(&self) -> Result<(), Error> {
        block_on(self.last_commit())
    }

    fn order<F: FnOnce(Answer<()>) -> TransactionOrder>(
        &self,
        order: F,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<F> {
        let (answer, receiver) = Answer::new();
        self.shared.tell(Order::Transaction(order(answer)));
        self.shared.clone().receive(receiver)
    }
}

impl Transaction {
    /// Makes a consumer's progress part of the transaction.
    ///
    /// # Errors
    /// If the group's coordinator refuses, such as when the member has lost its partitions. The
    /// transaction can then only be aborted.
    ///
    /// # Cancel safety
    /// Once polled, the offsets are sent even if the future is dropped, and a commit waits for them.
    pub async fn send_offsets(
        &self,
        offsets: impl IntoIterator<Item = PartitionOffset>,
        group: &GroupMetadata,
    ) -> Result<(), Error> {
        let (offsets, group) = (offsets.into_iter().collect(), group.clone());
        self.producer
            .order(|answer| TransactionOrder::Offsets {
                offsets,
                group,
                answer,
            })
            .await
    }

    /// [`send_offsets`](Self::send_offsets) for plain threads.
    ///
    /// # Errors
    /// As [`send_offsets`](Self::send_offsets).
    pub fn send_offsets_blocking(
        &self,
        offsets: impl IntoIterator<Item = PartitionOffset>,
        group: &GroupMetadata,
    ) -> Result<(), Error> {
        block_on(self.send_offsets(offsets, group))
    }

    /// Flushes and commits. The commit starts with this call, and runs to its end even if the
    /// future is dropped; [`Producer::last_commit`] gives its result again.
    ///
    /// # Errors
    /// - [`ErrorKind::AbortRequired`]: an accepted record or an offset failed, awaited or not.
    ///   Nothing was committed. kafjet aborts the transaction, and the next one can be begun.
    /// - [`ErrorKind::CommitUnknown`]: the coordinator has not answered for the larger of
    ///   `max.block.ms` and `request.timeout.ms`. kafjet keeps trying, and begins nothing else
    ///   meanwhile. Don't send the records again: ask [`Producer::last_commit`].
    /// - [`ErrorKind::Fenced`]: nothing was committed, and the producer has stopped.
    pub fn commit(self) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        self.end(true)
    }

    /// [`commit`](Self::commit) for plain threads.
    ///
    /// # Errors
    /// As [`commit`](Self::commit).
    pub fn commit_blocking(self) -> Result<(), Error> {
        // Not before `block_on` has refused a thread that can't wait for the result.
        block_on(async { self.commit().await })
    }

    /// Fails the records that have not been sent, and aborts. It starts with this call, and runs
    /// to its end even if the future is dropped.
    ///
    /// # Errors
    /// If the producer has been fenced, or the coordinator does not answer in time. Either way
    /// nothing is committed.
    pub fn abort(self) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        self.end(false)
    }

    /// [`abort`](Self::abort) for plain threads.
    ///
    /// # Errors
    /// As [`abort`](Self::abort).
    pub fn abort_blocking(self) -> Result<(), Error> {
        block_on(self.abort())
    }

    fn end(mut self, commit: bool) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let id = self.id.take().expect("a transaction ends once");
        if commit {
            self.producer.shared.committing.store(id, Relaxed);
        }
        let ended = self.producer.order(move |answer| TransactionOrder::End {
            id,
            commit,
            answer: Some(answer),
        });
        // The future keeps a handle, so that the producer is not closed under a commit.
        async move {
            let result = ended.await;
            self.shared.ledger.commit_seen(id);
            result
        }
    }
}

impl Deref for Transaction {
    type Target = Producer;

    #[inline]
    fn deref(&self) -> &Producer {
        &self.producer
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.producer
                .shared
                .tell(Order::Transaction(TransactionOrder::End {
                    id,
                    commit: false,
                    answer: None,
                }));
        }
    }
}
