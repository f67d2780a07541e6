package main

func Example() {
	main()
	// Output:
	// ann has partitions [0 2] and read [0@0 2@0]
	// bob has partitions [1 3] and read [1@0 3@0]
	// bob leaves
	// ann has partitions [0 1 2 3] and read [0@1 1@1 2@1 3@1]
}
