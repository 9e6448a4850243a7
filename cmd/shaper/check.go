package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shaper/internal/config"
	"shaper/internal/worker"
)

func newCheck() *cobra.Command {
	var connect bool
	cmd := configured(&cobra.Command{
		Use:     "check --config FILE",
		Short:   "Validate a config file, and say what it means",
		Example: "  shaper check --config shaper.yaml --connect",
		Args:    cobra.NoArgs,
	}, func(cmd *cobra.Command, c *config.Config, _ []string) error {
		out := cmd.OutOrStdout()
		describe(out, c)
		if !connect {
			return nil
		}
		return withWorker(cmd, c, func(w *worker.Worker) (err error) {
			for _, finding := range w.Check(cmd.Context()) {
				if finding.Err != nil {
					fmt.Fprintf(out, "  %-8s FAILED: %v\n", finding.Service, finding.Err)
					err = errors.New("a service is not ready")
				} else {
					fmt.Fprintf(out, "  %-8s ok: %s\n", finding.Service, finding.Summary)
				}
			}
			return err
		})
	})
	cmd.Flags().BoolVar(&connect, "connect", false, "also reach each service, without sending a message")
	return cmd
}

func describe(out io.Writer, c *config.Config) {
	limit := c.Limit
	price := limit.Rate.Price(limit.Margin)
	fmt.Fprintln(out, "The config is valid.")
	fmt.Fprintf(out, "  rate     at most %s: one send every %v, which uses %.1f%% of it\n",
		limit.Rate, roughly(price), 100*limit.Rate.Share(limit.Margin))
	if latency := price.Seconds() * float64(limit.MaxInFlight); latency < time.Minute.Seconds() {
		fmt.Fprintf(out, "  senders  %d, enough while the sink answers within %v\n", limit.MaxInFlight, roughly(price*time.Duration(limit.MaxInFlight)))
	}
	fmt.Fprintf(out, "  bucket   %s messages or %s\n", humanize.Comma(int64(c.Bucket.Capacity)), humanize.IBytes(uint64(c.Bucket.MaxBytes)))
	if key := c.Order.Key.Selector; key != nil {
		fmt.Fprintf(out, "  order    kept for each %s\n", key)
	} else {
		fmt.Fprintln(out, "  order    not kept; set order.key if it matters")
	}
}

// roughly keeps four digits.
func roughly(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 10_000 {
		unit *= 10
	}
	return d.Round(unit)
}
