//! Figures that are already added up, in Prometheus's text format. The exporter's recorder cannot take
//! them all: its counters are whole numbers, and its histograms want each sample.

use std::fmt::Display;

use metrics::{Key, Label};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};

#[derive(Default)]
pub struct Sheet(String);

/// The series of one metric.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Sheet {
    pub fn gauges(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("gauge", name, help)
    }

    pub fn counters(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("counter", name, help)
    }

    pub fn histograms(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("histogram", name, help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.gauges(name, help).add(&[], value);
    }

    pub fn flag(&mut self, name: &'static str, help: &str, value: bool) {
        self.gauge(name, help, u8::from(value));
    }

    pub fn counter(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.counters(name, help).add(&[], value);
    }

    pub fn finish(self) -> String {
        self.0
    }

    fn family(&mut self, kind: &str, name: &'static str, help: &str) -> Family<'_> {
        write_help_line(&mut self.0, name, None, None, help);
        write_type_line(&mut self.0, name, None, None, kind);
        Family { text: &mut self.0, name }
    }
}

impl Family<'_> {
    pub fn add(&mut self, labels: Labels<'_>, value: impl Display) {
        self.line(None, &label_set(labels), None, value);
    }

    /// `counts` has the samples up to each bound and above the one before, and then those above all.
    pub fn add_histogram(&mut self, labels: Labels<'_>, bounds: &[f64], counts: &[u64], sum: f64) {
        let (labels, mut total) = (label_set(labels), 0);
        let bounds = bounds.iter().map(f64::to_string).chain(["+Inf".into()]);
        for (bound, count) in bounds.zip(counts) {
            total += count;
            self.line(Some("bucket"), &labels, Some(bound), total);
        }
        self.line(Some("sum"), &labels, None, sum);
        self.line(Some("count"), &labels, None, total);
    }

    fn line(
        &mut self,
        suffix: Option<&'static str>,
        labels: &LabelSet,
        bound: Option<String>,
        value: impl Display,
    ) {
        let bound = bound.map(|bound| ("le", bound));
        write_metric_line(self.text, self.name, suffix, labels, bound, value, None);
    }
}

fn label_set(labels: Labels<'_>) -> LabelSet {
    let labels = labels.iter().map(|&(name, value)| Label::new(name, value.to_owned()));
    LabelSet::from_key_and_global(&Key::from_parts("", Vec::from_iter(labels)), &Default::default())
}
