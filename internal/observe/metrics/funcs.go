package metrics

import "github.com/prometheus/client_golang/prometheus"

// Gauge returns a metric that is read at each scrape.
func Gauge(name, help string, read func() float64) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, read)
}

// Counter is Gauge for a value that only grows.
func Counter(name, help string, read func() float64) prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, read)
}

// Flag is Gauge for a value that is 0 or 1.
func Flag(name, help string, read func() bool) prometheus.Collector {
	return Gauge(name, help, func() float64 { return number(read()) })
}
