package main

func Example() {
	main()
	// Output:
	// partitions of each member: map[ann:2 bob:2]
	// bob leaves
	// partitions of each member: map[ann:4]
}
