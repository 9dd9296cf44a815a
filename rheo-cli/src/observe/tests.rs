//! Frames drawn on ratatui's test backend, from a log in memory on a paused clock.

use std::time::Duration;

use futures::StreamExt;
use ratatui::{
    Terminal,
    backend::TestBackend,
    buffer::CellWidth,
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
};
use rheo_core::{Consumer, Delivery, Event, Log};
use tokio::time::{Instant, sleep};

use super::{
    detail, draw,
    fetch::{self, Report},
    keys::Effect,
    model::ViewModel,
};
use crate::output::text::is_control;

const SECOND: Duration = Duration::from_secs(1);
/// Wide characters, a code that clears the screen, a line break, and a reversal of direction.
const NASTY: &str = "鍵🔑\x1b[2J\n\u{202e}";
const NASTY_SHOWN: &str = r"鍵🔑\u{1b}[2J\n\u{202e}";

/// The view of a log, without the command's loop.
struct View {
    log: Log,
    model: ViewModel,
    /// A consumer with the deliveries that it is kept holding.
    busy: Option<(Consumer, Vec<Delivery>)>,
}

impl View {
    fn new() -> Self {
        let model = ViewModel::new("shop.db".into(), SECOND, Instant::now());
        Self { log: Log::memory(), model, busy: None }
    }

    /// `billing` has acked order 1, rejected 2 with `reason`, and holds 3. Nobody runs `email`.
    /// Order 2 caused an invoice.
    async fn shop(key: &str, reason: &str) -> Self {
        let mut view = Self::new();
        let log = view.log.clone();
        for stream in ["orders", "invoices"] {
            log.create_stream(stream).await.unwrap();
        }
        for group in ["billing", "email"] {
            log.create_group("orders", group).await.unwrap();
        }
        view.refresh().await;
        let order = |number| {
            let order = Event::raw_json("placed", r#"{"total":1.10,"note":"円\u001b"}"#).unwrap();
            order.with_id(format!("o-{number}")).with_key(key).with_header("via", key)
        };
        log.append("orders", (1..=3).map(order)).await.unwrap();
        let invoice = Event::bytes("issued", key.to_owned()).with_id("i-1").with_causation("o-2");
        log.append("invoices", [invoice]).await.unwrap();
        let mut consumer = log.consumer("orders", "billing").name("worker-1").await.unwrap();
        consumer.next().await.unwrap().ack();
        consumer.next().await.unwrap().reject(reason.to_owned());
        let held = consumer.next().await.unwrap();
        view.busy = Some((consumer, vec![held]));
        // Ages stay clear of whole seconds, where the rounding of the store's clock would decide.
        for _ in 0..2 {
            sleep(SECOND + SECOND / 4).await;
            view.refresh().await;
        }
        view
    }

    async fn refresh(&mut self) {
        let overview = fetch::overview(&self.log).await.unwrap();
        self.model.take(Report::Overview(Ok(overview)), Instant::now());
    }

    /// Presses keys as the command does: with a frame before each, and the read that it asks for.
    async fn press(&mut self, keys: impl IntoIterator<Item = KeyCode>) {
        for key in keys {
            self.screen();
            if self.model.press(key.into()) == Some(Effect::Read)
                && let Some(subject) = self.model.subject().cloned()
            {
                let read = detail::read(&self.log, &subject).await;
                let read = read.map(Box::new).map_err(|error| error.to_string());
                self.model.take(Report::Detail(subject, read), Instant::now());
            }
        }
    }

    fn screen(&mut self) -> String {
        self.sized(80, 24)
    }

    fn sized(&mut self, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        self.model.now = Instant::now();
        let frame = terminal.draw(|frame| {
            let window = draw::draw(frame.buffer_mut(), &self.model);
            self.model.scrolled_to(window);
        });
        let (buffer, mut screen) = (frame.unwrap().buffer, String::new());
        for y in 0..height {
            let (mut line, mut x) = (String::new(), 0);
            while x < width {
                line += buffer[(x, y)].symbol();
                x += buffer[(x, y)].symbol().cell_width().max(1);
            }
            assert!(x == width && !line.contains(is_control), "{line:?}");
            screen += line.trim_end();
            screen.push('\n');
        }
        screen
    }

    /// Asserts that each of `wanted` is in a line of the screen, however it is spaced.
    #[track_caller]
    fn shows(&mut self, wanted: &[&str]) {
        let screen = self.screen();
        let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        for wanted in wanted {
            let is_shown = screen.lines().any(|line| squeeze(line).contains(wanted));
            assert!(is_shown, "{wanted:?} is not in\n{screen}");
        }
    }
}

fn typed(text: &str) -> impl Iterator<Item = KeyCode> {
    text.chars().map(|character| match character {
        '\n' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '\x1b' => KeyCode::Esc,
        _ => KeyCode::Char(character),
    })
}

#[tokio::test(start_paused = true)]
async fn the_overview_at_80_by_24() {
    let mut view = View::shop("ann", "card declined").await;
    view.press(typed("G")).await;
    let screen = view.screen();
    assert!(screen.lines().eq(include_str!("overview.txt").lines()), "\n{screen}");
}

#[tokio::test(start_paused = true)]
async fn a_group_leads_to_its_consumers_its_dead_letters_and_their_lineage() {
    let mut view = View::shop("ann", "card declined").await;
    view.press(typed("/bill\n\n")).await;
    view.shows(&["shop.db › orders › billing", "10 attempts", "▌worker-1 1 0 0:3 2s 1 ann"]);
    view.press(typed("\t")).await;
    view.shows(&["▌0:3 ann held for 2s 1 worker-1"]);
    view.press(typed("\t")).await;
    view.shows(&["Dead letters 1", "ann 1 card declined"]);
    view.press(typed("\n")).await;
    view.shows(&[
        "id o-2",
        "billing dead at attempt 1: card declined",
        "email not handed out yet",
        r#""total": 1.10,"#,
        "0 causes, 1 effect",
    ]);
    view.press(typed("\tj")).await;
    view.shows(&["this orders 0:2 placed", "▌effect invoices 0:1 issued"]);
    view.press(typed("\n")).await;
    view.shows(&["id i-1", "1 cause, 0 effects"]);
    view.press(typed("\x1b\x1b\t")).await;
    view.shows(&["▌ 0 1 2s 1 0 1"]);
    view.press(typed("\n")).await;
    view.shows(&["id o-3", "billing held by worker-1"]);
}

#[tokio::test(start_paused = true)]
async fn one_key_opens_the_event_that_a_group_waits_at() {
    let mut view = View::shop("ann", "card declined").await;
    view.press(typed("Ge")).await;
    view.shows(&["id o-1", "billing settled", "email not handed out yet"]);
}

#[tokio::test(start_paused = true)]
async fn every_page_draws_at_every_size_with_no_control_code() {
    let mut view = View::shop(NASTY, NASTY).await;
    view.log.create_stream(&"注文".repeat(30)).await.unwrap();
    view.log.create_group("orders", "\u{202e}請求").await.unwrap();
    view.model.title = NASTY.into();
    view.refresh().await;
    for (keys, shown) in [
        ("G", "注文注文"),
        ("k", r"└ \u{202e}請求"),
        ("g\n", "(15 bytes)"),
        ("\n", NASTY_SHOWN.split_once(r"\n").unwrap().0),
        ("\x1b\x1b/bill", "Find: bill"),
        ("\n\n", "worker-1"),
        ("\t", NASTY_SHOWN),
        ("\t", "鍵🔑"),
        ("\n", &format!("via: {NASTY_SHOWN}")),
        ("\t", "effect"),
        ("\x1b\t", "HELD UP BY"),
        ("?", "Freeze the screen"),
    ] {
        view.press(typed(keys)).await;
        let large = view.sized(300, 90);
        // The title has the same text, and must not be what is found.
        assert!(large.split_once('\n').unwrap().1.contains(shown), "{shown:?} is not in\n{large}");
        for width in [0, 23, 24, 37, 79] {
            for height in [0, 1, 6, 12, 20] {
                view.sized(width, height);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_screen_keeps_names_lag_and_the_way_out() {
    let mut view = View::shop("ann", "card declined").await;
    let screen = view.sized(24, 7);
    assert!(screen.contains("└ email           3") && screen.contains("q quit"), "\n{screen}");
    assert!(view.sized(20, 3).contains("Too small"));
}

#[tokio::test(start_paused = true)]
async fn an_empty_log_says_what_to_do_and_ignores_keys() {
    let mut view = View::new();
    view.shows(&["○ reading"]);
    view.refresh().await;
    view.press(typed("jG\n\teds\x1b")).await;
    view.shows(&["● live", "There are no streams. `rheo append` makes one."]);
}

#[tokio::test(start_paused = true)]
async fn hundreds_of_groups_scroll_and_the_selection_keeps_to_its_name() {
    let mut view = View::new();
    view.log.create_stream("s").await.unwrap();
    for number in 100..400 {
        view.log.create_group("s", &format!("g{number}")).await.unwrap();
    }
    view.refresh().await;
    view.press([KeyCode::PageDown, KeyCode::PageDown]).await;
    view.shows(&["▌├ g121", "┃"]);
    view.press([KeyCode::End, KeyCode::Down, KeyCode::Up]).await;
    view.shows(&["▌├ g398", "└ g399"]);
    view.log.delete_group("s", "g100").await.unwrap();
    view.log.append("s", [Event::bytes("t", "")]).await.unwrap();
    view.log.seek_group("s", "g101", rheo_core::Start::End).await.unwrap();
    view.refresh().await;
    view.press(typed("s")).await;
    view.shows(&["▌├ g398", "└ g101"]);
    view.press(typed("/G25\n")).await;
    view.shows(&["▌├ g250", "└ g259"]);
    view.press(typed("/x\n")).await;
    view.shows(&["No stream or group has such a name"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_payload_scrolls_to_where_it_was_cut() {
    let mut view = View::new();
    view.log.create_stream("s").await.unwrap();
    let event = Event::json("t", &vec!["a string of some length"; 5000]).unwrap();
    view.log.append("s", [event]).await.unwrap();
    view.refresh().await;
    view.press(typed("\n\nG")).await;
    view.shows(&["The rest is left out"]);
    view.press(typed("k")).await;
    assert!(!view.screen().contains("The rest is left out"));
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_is_told_beside_the_last_figures_until_it_is_back() {
    let mut view = View::shop("ann", "card declined").await;
    sleep(4 * SECOND).await;
    view.shows(&["○ waiting, figures 4s old"]);
    view.model.take(Report::Overview(Err("connection refused".into())), Instant::now());
    view.shows(&["✕ offline, figures 4s old", "connection refused", "3 2s 0 0 no consumer"]);
    view.refresh().await;
    view.shows(&["● live", "3 6s 0 0 no consumer"]);
    assert!(!view.screen().contains("refused"));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_screen_ignores_refreshes() {
    let mut view = View::shop("ann", "card declined").await;
    view.press(typed(" ")).await;
    view.log.delete_stream("invoices").await.unwrap();
    view.refresh().await;
    view.shows(&["■ frozen", "invoices"]);
    view.press(typed(" ")).await;
    view.refresh().await;
    assert!(!view.screen().contains("invoices"));
}

#[tokio::test(start_paused = true)]
async fn a_group_deleted_under_its_page_is_named() {
    let mut view = View::shop("ann", "card declined").await;
    view.press(typed("G\n")).await;
    view.log.delete_group("orders", "email").await.unwrap();
    view.refresh().await;
    view.press(typed("r")).await;
    view.shows(&[r#"Cannot read this page: group "email" does not exist"#]);
}

#[tokio::test]
async fn ctrl_c_quits_even_where_q_is_a_letter() {
    let mut model = View::new().model;
    assert_eq!(typed("/q").filter_map(|key| model.press(key.into())).count(), 0);
    let ctrl_c = KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL);
    assert_eq!(model.press(ctrl_c), Some(Effect::Quit));
}
