//! Shares one token among a client's connections, and gets the next without stalling them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::config::{OAuthToken, TokenProvider};
use crate::net::{ConnectCause, ConnectError};
use crate::poison::IgnorePoison;
use crate::threads;

/// The share of its lifetime after which a token is replaced.
const FRESH: f64 = 0.8;

/// How long a login waits for the next token while the last one is still valid.
const GRACE: Duration = Duration::from_millis(500);

type Fetched = Result<Arc<OAuthToken>, String>;

pub(in crate::net) struct Tokens {
    provider: TokenProvider,
    /// The time allowed for one call of the provider.
    deadline: Duration,
    /// How long one login waits for that call, which goes on without it.
    patience: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<OAuthToken>>,
    /// The last token that a broker took.
    accepted: Option<Arc<OAuthToken>>,
    /// The call that is under way.
    fetch: Option<watch::Receiver<Option<Fetched>>>,
}

impl Tokens {
    pub(super) fn new(provider: TokenProvider, deadline: Duration, patience: Duration) -> Self {
        Self {
            provider,
            deadline,
            patience,
            state: Arc::default(),
        }
    }

    pub(super) async fn get(&self) -> Result<Arc<OAuthToken>, ConnectError> {
        let within = |share: f64| {
            move |token: &Arc<OAuthToken>| token.issued.elapsed() < token.lifetime.mul_f64(share)
        };
        let (old, mut fetch) = {
            let mut state = self.state.lock().ignore_poison();
            if let Some(token) = state.token.clone().filter(within(FRESH)) {
                return Ok(token);
            }
            let fetch = match &state.fetch {
                Some(fetch) => fetch.clone(),
                None => state.fetch.insert(self.start_fetch()?).clone(),
            };
            (state.token.clone(), fetch)
        };
        let outlasts_grace = old
            .as_ref()
            .is_some_and(|old| old.issued.elapsed() + 2 * GRACE < old.lifetime);
        let wait = if outlasts_grace { GRACE } else { self.patience };
        let fetched = match timeout(wait, fetch.wait_for(Option::is_some)).await {
            Ok(done) => done.ok().and_then(|done| done.clone()),
            Err(_) => None,
        };
        fetched
            .unwrap_or_else(|| Err(format!("no answer within {wait:?}")))
            .or_else(|reason| old.filter(within(1.0)).ok_or_else(|| unavailable(reason)))
    }

    pub(super) fn accepted(&self, token: &Arc<OAuthToken>) {
        self.state.lock().ignore_poison().accepted = Some(token.clone());
    }

    /// Forgets `token`, and returns whether a broker had taken it before.
    pub(super) fn refused(&self, token: &Arc<OAuthToken>) -> bool {
        let mut state = self.state.lock().ignore_poison();
        state.token.take_if(|current| Arc::ptr_eq(current, token));
        state
            .accepted
            .as_ref()
            .is_some_and(|accepted| Arc::ptr_eq(accepted, token))
    }

    /// Calls the provider on a thread of its own, where it may block or panic.
    fn start_fetch(&self) -> Result<watch::Receiver<Option<Fetched>>, ConnectError> {
        let (done, fetch) = watch::channel(None);
        let (provider, deadline) = (self.provider.clone(), self.deadline);
        let spawned = threads::spawn("kafjet-token", self.state.clone(), move |state| {
            let fetched = catch_unwind(AssertUnwindSafe(|| call(&provider, deadline)))
                .unwrap_or_else(|_| Err("the provider panicked".to_owned()));
            if let Err(reason) = &fetched {
                tracing::warn!("{}", unavailable(reason));
            }
            let mut state = state.lock().ignore_poison();
            state.token = fetched.clone().ok().or(state.token.take());
            state.fetch = None;
            done.send_replace(Some(fetched));
        });
        spawned.map(|()| fetch).map_err(unavailable)
    }
}

fn call(provider: &TokenProvider, deadline: Duration) -> Fetched {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| error.to_string())?;
    let result = runtime.block_on(async { timeout(deadline, provider.call(())).await });
    runtime.shutdown_background();
    let token = result.map_err(|_| format!("no answer within {deadline:?}"))?;
    token.map(Arc::new).map_err(|error| {
        let causes = std::iter::successors(error.source(), |error| error.source());
        causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
    })
}

fn unavailable(reason: impl std::fmt::Display) -> ConnectError {
    let detail = format_args!("cannot get an OAuth token: {reason}");
    ConnectError::new(ConnectCause::TokenUnavailable, detail)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::config::Hook;

    const HOUR: Duration = Duration::from_secs(3600);

    type Step = fn() -> Result<OAuthToken, &'static str>;

    /// Each call of the provider blocks until it is given its next step.
    fn scripted(patience: Duration) -> (Tokens, mpsc::Sender<Step>) {
        let (script, steps) = mpsc::channel::<Step>();
        let steps = Mutex::new(steps);
        let provider = Hook::new(move |()| {
            let step = steps
                .lock()
                .unwrap()
                .recv()
                .unwrap_or(|| Err("the script has ended"));
            std::future::ready(step().map_err(Into::into))
        });
        (Tokens::new(provider, HOUR, patience), script)
    }

    #[tokio::test]
    async fn logins_share_one_token_until_it_is_refused() {
        let (tokens, script) = scripted(HOUR);
        script.send(|| Ok(OAuthToken::new("first", HOUR))).unwrap();
        script.send(|| Ok(OAuthToken::new("second", HOUR))).unwrap();
        let (one, other) = tokio::try_join!(tokens.get(), tokens.get()).unwrap();
        assert_eq!([one.value.expose(), other.value.expose()], ["first"; 2]);
        tokens.accepted(&one);
        assert!(tokens.refused(&other));
        let next = tokens.get().await.unwrap();
        assert_eq!(next.value.expose(), "second");
        assert!(!tokens.refused(&next));
    }

    #[tokio::test]
    async fn a_stale_token_serves_while_the_provider_is_stuck() {
        let (tokens, script) = scripted(HOUR);
        let stale: Step = || {
            let mut token = OAuthToken::new("stale", Duration::from_secs(100));
            token.issued -= Duration::from_secs(80);
            Ok(token)
        };
        script.send(stale).unwrap();
        tokens.get().await.unwrap();
        assert_eq!(tokens.get().await.unwrap().value.expose(), "stale");
        assert!(tokens.state.lock().ignore_poison().fetch.is_some());
    }

    #[tokio::test]
    async fn a_provider_that_fails_or_panics_is_called_again() {
        let (tokens, script) = scripted(HOUR);
        let failures: [(Step, _); 2] = [
            (|| Err("no route"), "no route"),
            (|| panic!("scripted"), "panicked"),
        ];
        for (step, expected) in failures {
            script.send(step).unwrap();
            let error = tokens.get().await.unwrap_err();
            assert!(
                error.is_retriable() && error.to_string().contains(expected),
                "{error}"
            );
        }
        script.send(|| Ok(OAuthToken::new("good", HOUR))).unwrap();
        assert_eq!(tokens.get().await.unwrap().value.expose(), "good");
    }

    #[tokio::test]
    async fn a_provider_that_never_answers_meets_a_deadline() {
        let (blocked, _script) = scripted(Duration::from_millis(1));
        let pending = Tokens::new(
            Hook::new(|()| std::future::pending()),
            Duration::from_millis(1),
            HOUR,
        );
        for tokens in [blocked, pending] {
            let error = tokens.get().await.unwrap_err();
            assert_eq!(
                error.to_string(),
                "cannot get an OAuth token: no answer within 1ms"
            );
        }
    }
}
