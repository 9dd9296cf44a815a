//! What can be done to a group. Getting an action's address asks about it, and posting there does it.

use axum::{http::StatusCode, response::Response};
use futures::TryStreamExt;
use maud::{Markup, html};
use rheo_core::{
    DeadLetters, ErrorKind, Position, Sought, Start, Timestamp,
    builders::{Reclaim, Reject, SeekGroup},
    parse,
};

use super::selection::Selection;
use crate::{
    dashboard::{figures::Row, link::Link, view::*, visit::Visit},
    problem::{Problem, Result},
};

/// What the reader is asked.
struct Question {
    title: String,
    detail: Markup,
    /// The button's label and class, unless there is nothing to do.
    button: Option<(String, &'static str)>,
    /// Where the answer is posted.
    target: Link,
}

fn unknown(action: &str) -> Problem {
    Problem::invalid(format!("there is no action called {action:?}"))
}

pub(crate) async fn ask(visit: &Visit) -> Result<Response> {
    let Question { title, detail, button, target } = match visit.link.require("do")? {
        action @ ("pause" | "resume") => ask_pause(visit, action == "pause").await?,
        "seek" if visit.link.get("to").is_none() => return seek_form(visit, None),
        "seek" => match ask_seek(visit).await {
            Err(problem) if problem.kind == ErrorKind::Invalid => {
                return seek_form(visit, Some(problem));
            }
            question => question?,
        },
        "reclaim" => ask_reclaim(visit).await?,
        "reject" => ask_reject(visit).await?,
        action @ ("redrive" | "discard") => ask_dead(visit, action == "redrive").await?,
        action => return Err(unknown(action)),
    };
    let back = origin(visit)?;
    Ok(Screen::new(visit, title).show(html! {
        form.card.narrow method="post" action=(target) {
            (detail)
            div.buttons {
                @if let Some((label, class)) = &button { button.(class) { (label) } }
                a.button #cancel href=(back) { @if button.is_some() { "Cancel" } @else { "Go back" } }
            }
        }
    }))
}

pub(crate) async fn perform(visit: &Visit) -> Result<Response> {
    let action = visit.link.require("do")?;
    let outcome = run(visit, action).await;
    visit.figures.forget();
    let goes_in_steps = matches!(action, "reclaim" | "redrive" | "discard");
    let (count, left) = match outcome {
        Err(problem) if goes_in_steps && problem.status.is_server_error() => {
            return Err(problem.about("This may have been done in part"));
        }
        outcome => outcome?,
    };
    Ok(origin(visit)?.with("done", action).with("count", count).with("left", left).redirect())
}

/// Returns how many events it touched, and how many it skipped or left.
async fn run(visit: &Visit, action: &str) -> Result<(u64, u64)> {
    let (log, (stream, group)) = (visit.log(), visit.group()?);
    Ok(match action {
        "pause" => log.pause_group(stream, group).await.map(|_| (0, 0))?,
        "resume" => log.resume_group(stream, group).await.map(|_| (0, 0))?,
        "seek" => seek(visit, seek_target(visit)?)?.await.map(|it| (it.replayed, it.skipped))?,
        "reclaim" => (reclaim(visit)?.await?, 0),
        "reject" => reject(visit)?.await.map(|_| (1, 0))?,
        "redrive" => {
            dead(visit)?.redrive().await.map(|it| (it.events, it.no_room + it.already_due))?
        }
        "discard" => (dead(visit)?.discard().await?, 0),
        action => return Err(unknown(action)),
    })
}

/// The screen that the action belongs to.
fn origin(visit: &Visit) -> Result<Link> {
    let (stream, group) = visit.group()?;
    let is_of_dead = matches!(visit.link.get("do"), Some("redrive" | "discard"));
    Ok(Link::of_group(if is_of_dead { "dead" } else { "group" }, stream, group))
}

impl Question {
    /// `what` is both the question and its button, as in "Discard 3 dead letters".
    fn new(visit: &Visit, what: String, class: &'static str, detail: Markup) -> Self {
        let (title, target) = (format!("{what}?"), visit.link.clone());
        Self { title, detail, button: Some((what, class)), target }
    }

    fn nothing(visit: &Visit, why: &str) -> Self {
        let (title, target) = ("There is nothing to do".to_owned(), visit.link.clone());
        Self { title, detail: html! { p { (why) } }, button: None, target }
    }
}

async fn ask_pause(visit: &Visit, pauses: bool) -> Result<Question> {
    let (stream, group) = visit.group()?;
    let events = count(visit.figures.lag(stream, group).await?.lag(), "event");
    let (what, effect) = match pauses {
        true => {
            ("Pause", "Handlers finish what they have, and get no more until you resume the group.")
        }
        false => ("Resume", "Its consumers get events again."),
    };
    let detail = html! { p { (effect) " It has " (events) " to go." } };
    Ok(Question::new(visit, format!("{what} the group"), "primary", detail))
}

fn seek_target(visit: &Visit) -> Result<Start> {
    // A position may be copied from a screen, with its sign.
    Ok(parse::seek_target(visit.link.require("to")?.replace('#', "").trim())?)
}

fn seek(visit: &Visit, to: Start) -> Result<SeekGroup> {
    let (stream, group) = visit.group()?;
    Ok(visit.log().seek_group(stream, group, to))
}

/// Where the stream ends now, so that the answer skips no event that came after the question.
async fn present_end(visit: &Visit) -> Result<Start> {
    let stream = visit.log().stream(visit.stream()?).await?;
    let ends = (0..).zip(&stream.partitions).map(|(index, it)| Position::new(index, it.head + 1));
    Ok(Start::Positions(ends.collect()))
}

fn seek_form(visit: &Visit, mistake: Option<Problem>) -> Result<Response> {
    let (base, back) = (visit.link.clone().without("to"), origin(visit)?);
    let status = mistake.as_ref().map_or(StatusCode::OK, |it| it.status);
    Ok(Screen::new(visit, "Seek").status(status).show(html! {
        form.card.narrow action="action" {
            p { "Move the group back to replay events, or forward to skip them. You see how many before anything changes." }
            div.buttons {
                a.button href=(base.clone().with("to", "beginning")) { "To the beginning" }
                a.button href=(base.clone().with("to", "end")) { "To the end" }
            }
            (hidden(&base))
            (field(&visit.link, "to", "Or to a time (UTC), or to positions", "2026-04-03 13:00, or 0:42,1:17"))
            @if let Some(mistake) = mistake { p.notice.bad role="alert" { (text(&mistake.detail)) } }
            div.buttons { button.primary { "Continue" } a.button #cancel href=(back) { "Cancel" } }
        }
    }))
}

async fn ask_seek(visit: &Visit) -> Result<Question> {
    let (to, caveat) = match seek_target(visit)? {
        Start::End => (present_end(visit).await?, "Events that come from now on are not skipped."),
        to => (to, "These counts can change while the stream and the group are at work."),
    };
    let target = visit.link.clone().with("to", &to);
    let Sought { replayed, skipped, .. } = seek(visit, to)?.dry_run().await?;
    let detail = html! {
        p { "The group moves to " q { (text(visit.link.require("to")?)) } ", and forgets its leases, retries and attempts." }
        ul {
            li { strong { (count(replayed, "event")) } " that it was done with will be delivered again." }
            li { strong { (count(skipped, "event")) } " that it has not settled will never be delivered." }
        }
        p.muted { (caveat) }
    };
    Ok(Question { target, ..Question::new(visit, "Move the group".to_owned(), "danger", detail) })
}

fn reclaim(visit: &Visit) -> Result<Reclaim> {
    let (stream, group) = visit.group()?;
    Ok(visit
        .link
        .get("consumer")
        .into_iter()
        .fold(visit.log().reclaim(stream, group), Reclaim::consumer))
}

async fn ask_reclaim(visit: &Visit) -> Result<Question> {
    let events = reclaim(visit)?.dry_run().await?;
    if events == 0 {
        return Ok(Question::nothing(visit, "There is no lease to take back."));
    }
    let holder = visit.link.get("consumer").map_or(html! { "every consumer" }, text);
    let detail = html! {
        p { "The leases of " (holder) " end, and their events go out again. That does not count as a failed attempt." }
        p { "A handler that is still running may finish its work, so that the work is done twice." }
        p.muted { "The count can change while the group is at work." }
    };
    Ok(Question::new(visit, format!("Take back {}", count(events, "event")), "danger", detail))
}

fn reject(visit: &Visit) -> Result<Reject> {
    let (stream, group) = visit.group()?;
    let reject = visit.log().reject(stream, group, visit.link.require("id")?);
    let reject = visit.link.parsed("partition")?.into_iter().fold(reject, Reject::partition);
    Ok(visit.form.get("reason").into_iter().fold(reject, Reject::reason))
}

async fn ask_reject(visit: &Visit) -> Result<Question> {
    let (stream, group) = visit.group()?;
    let (event, settings) =
        (reject(visit)?.dry_run().await?, visit.log().group(stream, group).await?);
    let (row, state) = (Row::of(&event.record), &event.state);
    let known = if let rheo_core::EventState::Waiting { reason, .. } = state {
        reason.as_deref()
    } else {
        None
    };
    let detail = html! {
        p { "Event " (event_link(&row)) ", of type " (text(&row.event_type)) ", becomes a dead letter: this group stops trying it." }
        p { "The event stays in the stream, and other groups are not affected. You can redrive it later, to have it tried again." }
        @if row.key.is_some() && settings.order != rheo_core::Order::Any {
            p {
                "The later events of " (key_link(stream, row.key.as_deref()))
                @if settings.block_on_dead { " still wait, until it is redriven or discarded." } @else { " go on without it." }
            }
        }
        (field(&Link::new("").with("reason", known.unwrap_or_default()), "reason", "Reason", ""))
    };
    Ok(Question::new(visit, "Reject 1 event".to_owned(), "danger", detail))
}

fn dead(visit: &Visit) -> Result<DeadLetters> {
    let ((stream, group), selection) = (visit.group()?, Selection::of(&visit.link)?);
    let letters =
        visit.log().dead_letters(stream, group).satisfying(move |it| selection.has_letter(it));
    Ok(letters.limit(visit.link.parsed("limit")?.unwrap_or(usize::MAX)))
}

async fn ask_dead(visit: &Visit, redrives: bool) -> Result<Question> {
    let (mut found, mut latest) = (0, Timestamp::MIN);
    let (mut letters, _turn) =
        (dead(visit)?.into_stream(), visit.figures.state.search_turn().await?);
    while let Some(letter) = letters.try_next().await? {
        (found, latest) = (found + 1, latest.max(letter.died_at));
    }
    if found == 0 {
        return Ok(Question::nothing(
            visit,
            "No dead letter is selected, or none matches any more.",
        ));
    }
    let (verb, class, effect) = match redrives {
        true => (
            "Redrive",
            "primary",
            "This group tries them again, each with a full set of attempts, and perhaps out of \
             order. No other group gets them again. Fix the cause first, or they will fail again.",
        ),
        false => ("Discard", "danger", "This group will never handle them. That cannot be undone."),
    };
    let detail = html! {
        @if let Some(tests) = Selection::of(&visit.link)?.describe() { p { (tests) } }
        p { (effect) }
    };
    let question =
        Question::new(visit, format!("{verb} {}", count(found, "dead letter")), class, detail);
    // So that the answer touches no more than the question has counted.
    Ok(Question {
        target: visit.link.clone().with("died_by", latest).with("limit", found),
        ..question
    })
}
