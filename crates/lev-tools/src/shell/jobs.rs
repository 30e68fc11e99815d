//! Carries out `read_job`, `write_job` and `stop_job`.

use bstr::ByteSlice;
use lev_core::{JobAction, JobReport, JobRequest};
use lev_process::{Job, OutputPiece};
use lev_protocol::{CallId, CallResult, CallStatus, JobName};

use super::result::{CommandEnding, add_sandbox_note, with_output};
use crate::secrets::{Masker, Secrets};
use crate::{Capture, PreparedCall};
use lev_protocol::terminal_text::TerminalText;

/// How much more is read, once the wait is over, from a job that prints without pause. It is all that a spool holds.
const MAX_CATCH_UP_BYTES: u64 = 12 << 20;

/// Does what the call asks, waits as long as it says, and gives the job's new output. An error is the result of a call
/// that has read nothing.
pub async fn use_job(
    prepared: &PreparedCall,
    request: JobRequest,
    stop: impl Future<Output = ()>,
) -> Result<(CallResult, JobReport), CallResult> {
    let Some(job) = prepared.supervisors.job(&prepared.run, JobName::Call(request.job)) else {
        let ending = "it has ended, and its output is lost".to_owned();
        let result = CallResult::failed(format!("job {}: {ending}", request.job));
        return Ok((result, JobReport::Read { job: request.job, read_bytes: 0, ending: Some(ending) }));
    };
    act(prepared, &job, &request.action).map_err(CallResult::failed)?;

    let mut reader = JobReader {
        job: &job,
        request: &request,
        capture: Capture::of_command(prepared, TerminalText::default()),
        recent: Vec::new(),
    };
    match reader.read(prepared, stop).await {
        ReadTo::Cancelled => Err(CallResult::new(CallStatus::Cancelled, "the user cancelled the turn")),
        ReadTo::Offset(offset) => Ok(report_running(&job, request.job, offset, reader.capture)),
        ReadTo::End => {
            let was_stopped = request.action == JobAction::Stop;
            let ending = CommandEnding::of(job.wait().await, None, was_stopped);
            Ok(report_ended(prepared, &request, &ending, reader.capture))
        }
    }
}

fn report_ended(
    prepared: &PreparedCall,
    request: &JobRequest,
    ending: &CommandEnding,
    mut capture: Capture,
) -> (CallResult, JobReport) {
    let words = if *ending == CommandEnding::Cancelled { "it was stopped".to_owned() } else { ending.summary() };
    let status = if request.action == JobAction::Stop { CallStatus::Completed } else { ending.status() };
    capture.end_stream();
    let mut output = capture.finish();
    add_sandbox_note(prepared, "", status == CallStatus::Failed, &mut output);

    let mut result = with_output(status, format!("job {} has ended: {words}", request.job), &output);
    result.exit_code = ending.exit_code();
    (result, JobReport::Read { job: request.job, read_bytes: 0, ending: Some(words) })
}

fn report_running(job: &Job, id: CallId, offset: u64, capture: Capture) -> (CallResult, JobReport) {
    let read_bytes = offset - capture.held_back_bytes();
    let output = capture.finish();
    let news = if output.is_empty() { ", with no new output" } else { "" };
    let first_line = format!("job {id} has been running for {} s{news}", job.age().as_secs());
    let report = JobReport::Read { job: id, read_bytes, ending: None };
    (with_output(CallStatus::Completed, first_line, &output), report)
}

fn act(prepared: &PreparedCall, job: &Job, action: &JobAction) -> Result<(), String> {
    match action {
        JobAction::None => {}
        JobAction::Stop => job.stop(),
        JobAction::Write { input, close } => {
            prepared.secrets.check_unmasked(input, &[])?;
            job.write(prepared.clearance.call.id.to_string(), input.clone());
            if *close {
                job.close_input();
            }
        }
    }
    Ok(())
}

struct JobReader<'a> {
    job: &'a Job,
    request: &'a JobRequest,
    capture: Capture,
    /// The end of what has been read, in which the awaited text may have begun.
    recent: Vec<u8>,
}

/// How far a call has read.
enum ReadTo {
    /// The job runs on, and this much of its output has been read.
    Offset(u64),
    End,
    Cancelled,
}

impl JobReader<'_> {
    async fn read(&mut self, prepared: &PreparedCall, stop: impl Future<Output = ()>) -> ReadTo {
        let mut output = self.job.output(self.request.read_bytes);
        let mut stop = std::pin::pin!(stop);
        let mut wait = std::pin::pin!(end_of_wait(prepared, self.request));
        loop {
            tokio::select! {
                biased;
                () = &mut stop => return ReadTo::Cancelled,
                () = &mut wait, if self.job.exit().is_none() => break,
                piece = output.next() => {
                    let Some(piece) = piece else { return ReadTo::End };
                    if self.take(&piece) && self.job.exit().is_none() {
                        break;
                    }
                }
            }
        }

        let mut caught_up_bytes = 0;
        while caught_up_bytes < MAX_CATCH_UP_BYTES
            && let Some(piece) = output.next_ready()
        {
            if let OutputPiece::Bytes(bytes) = &piece {
                caught_up_bytes += bytes.len() as u64;
            }
            self.take(&piece);
        }
        ReadTo::Offset(output.offset())
    }

    /// Returns whether the awaited text has come. It is sought in the masked output, so it cannot probe for a secret.
    fn take(&mut self, piece: &OutputPiece) -> bool {
        let masked = self.capture.stream_piece(piece);
        let Some(awaited) = &self.request.until else { return false };
        self.recent.extend(masked);
        let has_come = self.recent.contains_str(awaited);
        self.recent.drain(..self.recent.len().saturating_sub(awaited.len()));
        has_come
    }
}

/// Completes when the call's time is up, or the model has a message to read. Nothing cuts short the wait for a stop.
async fn end_of_wait(prepared: &PreparedCall, request: &JobRequest) {
    let message = async {
        if let Some(context) = &prepared.job
            && request.action != JobAction::Stop
            && context.signals.clone().wait_for(|signals| signals.has_message).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    };
    let _ = tokio::time::timeout(request.wait, message).await;
}

/// The last lines of a job's output, for a job that no call will read.
pub fn last_words(job: &Job, secrets: Secrets, max_bytes: usize) -> String {
    let mut masker = Masker::new(secrets);
    let mut output = job.output(0);
    let mut tail = Vec::new();
    while let Some(piece) = output.next_ready() {
        if let OutputPiece::Bytes(bytes) = piece {
            tail.extend(masker.push(&bytes));
            tail.drain(..tail.len().saturating_sub(max_bytes));
        }
    }
    tail.extend(masker.flush());
    String::from_utf8_lossy(&tail).trim().to_owned()
}
