<View>
  <Text name="text" value="$text" />
  <Labels name="label" toName="text" choice="single">
    <Label value="pet" />
    <Label value="toy" />
  </Labels>
</View>