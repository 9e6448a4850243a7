package main

import (
	"github.com/spf13/cobra"

	"shaper/internal/demo"
)

func newDemo() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "See a burst break a fragile service, and then pass through shaper",
		Long: `Send one burst straight at a small, fragile HTTP service, and then the same burst
through a real pipeline on the embedded broker. It takes a few seconds, uses
only loopback, and leaves no files behind.`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), cmd.OutOrStdout(), isTerminal(cmd.OutOrStdout()), demo.Default)
		}),
	}
}
