//! Creating, growing and deleting topics.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};

use super::session::{Session, check, only};
use super::{Admin, Call, TopicDescription};
use crate::cluster::Setback;
use crate::cluster::offsets::topic_name;
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;
use crate::topic::check_name;

/// A broker that is silent this long is not waited for to show a change.
const PATIENCE: Duration = Duration::from_secs(3);

/// A topic to create. What is not set is the cluster's default, which needs Kafka 2.4.
#[derive(Debug, Clone)]
pub struct NewTopic {
    name: String,
    partitions: i32,
    replication: i16,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// With the cluster's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: -1,
            replication: -1,
            configs: BTreeMap::new(),
        }
    }

    /// How many partitions it has.
    #[must_use]
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions, ..self }
    }

    /// How many brokers hold each partition.
    #[must_use]
    pub fn replication(self, replication: i16) -> Self {
        Self {
            replication,
            ..self
        }
    }

    /// Sets one of the topic's own settings, such as `retention.ms`, to text under 32 KiB.
    #[must_use]
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(key.into(), value.into());
        self
    }

    /// A broker hangs up on a request with a longer string, and gives no reason.
    fn check(&self) -> Result<(), Error> {
        for (key, value) in &self.configs {
            if key.len().max(value.len()) > i16::MAX as usize {
                let message = format_args!("the topic's setting `{key:.100}` must be under 32 KiB");
                return Err(Error::new(ErrorKind::Misuse, message));
            }
        }
        check_name(&self.name)
    }

    fn request(&self) -> CreateTopicsRequest {
        let configs = self.configs.clone().into_iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(key.into())
                .with_value(Some(value.into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(&self.name))
            .with_num_partitions(self.partitions)
            .with_replication_factor(self.replication)
            .with_configs(configs.collect());
        CreateTopicsRequest::default().with_topics(vec![topic])
    }
}

/// # Changing topics
///
/// These return once every broker that answers shows the change, so that the next call, or a
/// producer, sees it too. After [`TimedOut`](ErrorKind::TimedOut) it may or may not have been made.
impl Admin {
    /// Creates a topic, and waits until each partition has a leader.
    ///
    /// # Errors
    /// [`TopicExists`](ErrorKind::TopicExists), or the broker's reason to refuse.
    pub fn create_topic(&self, topic: NewTopic) -> Call<TopicDescription> {
        self.call(|session| async move {
            session.create(&topic).await?;
            session.await_partitions(&topic.name, 0, 1).await
        })
    }

    /// Creates a topic if it is missing, as a service does at its start. Many may do so at once.
    ///
    /// A topic that exists is described as it is, even if it differs from `topic`, and that needs
    /// no right to create topics.
    ///
    /// # Errors
    /// If it is missing, and the broker refuses to create it.
    pub fn ensure_topic(&self, topic: NewTopic) -> Call<TopicDescription> {
        self.call(|session| async move {
            match session.describe_topic(&topic.name).await {
                Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
                described => return described,
            }
            match session.create(&topic).await {
                Err(error) if error.kind() != ErrorKind::TopicExists => Err(error),
                _ => session.await_partitions(&topic.name, 0, 1).await,
            }
        })
    }

    /// Grows a topic to `total` partitions, and waits until each new one has a leader. Keys then
    /// hash to other partitions.
    ///
    /// # Errors
    /// If the topic does not exist, or has that many already.
    pub fn add_partitions(&self, name: &str, total: i32) -> Call<TopicDescription> {
        let name = name.to_owned();
        self.call(move |session| async move {
            let before = session.describe_topic(&name).await?.partitions.len();
            let grown = session.retry(|session| grow(session, &name, total)).await;
            let too_few = Some(ResponseError::InvalidPartitions.code());
            let total = usize::try_from(total).unwrap_or(0);
            let may_be_ours = session.is_in_doubt() && before < total;
            match grown {
                Err(error) if !(may_be_ours && error.broker_code() == too_few) => Err(error),
                _ => session.await_partitions(&name, before, total).await,
            }
        })
    }

    /// Deletes a topic and its records.
    ///
    /// # Errors
    /// [`UnknownTopic`](ErrorKind::UnknownTopic), or the broker's reason to refuse.
    pub fn delete_topic(&self, name: &str) -> Call<()> {
        let name = name.to_owned();
        self.call(|session| async move {
            check_name(&name)?;
            let deleted = session.retry(|session| delete(session, &name)).await;
            match deleted {
                Err(error) if !(session.is_in_doubt() && is_unknown(&error)) => Err(error),
                _ => session.await_deletion(&name).await,
            }
        })
    }
}

async fn create(session: Session, topic: &NewTopic) -> Result<(), Setback> {
    let (request, what) = (topic.request(), format!("creating topic {:?}", topic.name));
    let build = move |millis| request.clone().with_timeout_ms(millis);
    let controller = session.controller().await?;
    let response = session.change(controller, 2..=7, build).await?;
    let result = only(response.topics, &what)?;
    session.judge(result.error_code, &what, result.error_message.as_deref())
}

async fn grow(session: Session, name: &str, total: i32) -> Result<(), Setback> {
    let what = format!("adding partitions to topic {name:?}");
    let topic = CreatePartitionsTopic::default()
        .with_name(topic_name(name))
        .with_count(total)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
    let build = move |millis| request.clone().with_timeout_ms(millis);
    let controller = session.controller().await?;
    let response = session.change(controller, 0..=3, build).await?;
    let result = only(response.results, &what)?;
    session.judge(result.error_code, &what, result.error_message.as_deref())
}

async fn delete(session: Session, name: &str) -> Result<(), Setback> {
    let what = format!("deleting topic {name:?}");
    let request = DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]);
    let build = move |millis| request.clone().with_timeout_ms(millis);
    let controller = session.controller().await?;
    let response = session.change(controller, 1..=5, build).await?;
    let result = only(response.responses, &what)?;
    session.judge(result.error_code, &what, result.error_message.as_deref())
}

impl Session {
    async fn create(&self, topic: &NewTopic) -> Result<(), Error> {
        topic.check()?;
        let created = self.retry(|session| create(session, topic)).await;
        created.map_err(|error| match error.kind() {
            kind @ ErrorKind::TopicExists if self.is_in_doubt() => {
                error.causing(kind, "a try whose answer was lost may have created it")
            }
            _ => error,
        })
    }

    /// A controller that runs out of time goes on with the change.
    fn judge(&self, code: i16, what: &str, said: Option<&str>) -> Result<(), Setback> {
        if code == ResponseError::RequestTimedOut.code() {
            self.doubt();
        }
        check(code, what, said)
    }

    /// Waits until a topic has `total` partitions or more, with leaders for those from `first` on.
    async fn await_partitions(
        &self,
        name: &str,
        first: usize,
        total: usize,
    ) -> Result<TopicDescription, Error> {
        let is_ready = |topic: &TopicDescription| {
            let mut new = topic.partitions.iter().skip(first);
            topic.partitions.len() >= total && new.all(|partition| partition.leader.is_some())
        };
        self.retry(|session| async move {
            let views = session.views(name).await?.into_iter();
            let ready: Option<Vec<_>> = views.map(|view| view.filter(is_ready)).collect();
            ready
                .and_then(|mut views| views.pop())
                .ok_or_else(|| lagging(name))
        })
        .await
    }

    /// A client that still uses the topic may create it again at once, so this does not insist.
    async fn await_deletion(&self, name: &str) -> Result<(), Error> {
        let attempt = |session: Session| async move {
            let is_gone = session.views(name).await?.iter().all(Option::is_none);
            is_gone.then_some(()).ok_or_else(|| lagging(name))
        };
        let _ = self.within(PATIENCE).retry(attempt).await;
        Ok(())
    }

    /// What each broker that answers knows of a topic.
    pub(super) async fn views(&self, name: &str) -> Result<Vec<Option<TopicDescription>>, Setback> {
        let (brokers, session) = (self.cluster().await?.brokers, self.within(PATIENCE));
        let asked = (brokers.iter()).map(|broker| session.topic(Some(broker), name));
        let mut views = Vec::new();
        for view in join_all(asked).await {
            match view {
                Ok(topic) => views.push(Some(topic)),
                Err(Setback { error, .. }) if is_unknown(&error) => views.push(None),
                Err(refusal) if refusal.error.broker_code().is_some() => return Err(refusal),
                Err(_) => {}
            }
        }
        Ok(views)
    }
}

fn is_unknown(error: &Error) -> bool {
    error.kind() == ErrorKind::UnknownTopic
}

fn lagging(name: &str) -> Setback {
    let message = format_args!("topic {name:?} was changed, but not every broker shows that yet");
    Setback::passing(Error::new(ErrorKind::TimedOut, message))
}
